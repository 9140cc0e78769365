"""Blocks that a template never writes, but opens in its prompt, asks for, or cuts off."""

import re
from collections.abc import Iterable

from thinksplit.learning.markup import closes
from thinksplit.learning.probes import ANSWER, Probes
from thinksplit.split.family import Answer, Block

_COMMENT = re.compile(r"\{#.*?#\}", re.DOTALL)
_TAG = re.compile(r"[<\[◁][^<>\[\]◁▷\s'\"]+[>\]▷]")
_OF_REASONING = re.compile("think|thought|reason|scratch", re.IGNORECASE)
_OF_ANSWER = re.compile("answer|solution", re.IGNORECASE)


class Mentions:
    """There is no sample to try these on, so only tags whose names say what they are count."""

    def __init__(self, probes: Probes, tokens: Iterable[str]) -> None:
        prompt = probes.prompt().rstrip()
        source = _COMMENT.sub("", probes.template.source)
        tags = [*reversed(_TAG.findall(prompt)), *_TAG.findall(source)]
        self.reasoning = _pair(_OF_REASONING, tags, tokens, prompt)
        self.is_opened = self.reasoning is not None and prompt.endswith(self.reasoning.open)
        """Whether the prompt leaves the reasoning open."""

        written = probes.turn(content=ANSWER) + probes.prompt_after_result()
        block = _pair(_OF_ANSWER, [tag for tag in tags if tag not in written], tokens, prompt)
        # Models put such tags on lines of their own.
        self.answer = Answer(open=f"{block.open}\n", close=f"\n{block.close}") if block else None


def _pair(
    name: re.Pattern[str], tags: list[str], tokens: Iterable[str], prompt: str
) -> Block | None:
    """The first of the tags with such a name that has a partner, if only among the tokens."""
    mentioned = list(dict.fromkeys(filter(name.search, tags)))
    partners = [*mentioned, *sorted(filter(name.search, tokens))]
    for tag in mentioned:
        pairs = [(tag, each) for each in partners] + [(each, tag) for each in partners]
        if "/" in tag:
            pairs.append((tag.replace("/", ""), tag))
        elif prompt.endswith(tag):
            pairs.append((tag, f"{tag[0]}/{tag[1:]}"))
        for opener, closer in pairs:
            if closes(closer, opener):
                return Block(open=opener, close=closer)
    return None
