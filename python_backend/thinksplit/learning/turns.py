"""Learning a turn's framing: its header and its end, and the markers of reasoning and answer."""

import re
from collections.abc import Collection

from msgspec.structs import replace

from thinksplit.learning.markup import Markup, closes
from thinksplit.learning.probes import ANSWER, FIRST, THOUGHT, Probes
from thinksplit.split.family import Answer, Block, Family, Messages

_COMMENT = re.compile(r"\{#.*?#\}", re.DOTALL)
_REASONING_TAG = re.compile(
    r"[<\[◁][^<>\[\]◁▷\s]*(?:think|thought|reason)[^<>\[\]◁▷\s]*[>\]▷]", re.I
)


class TurnLearner:
    """A turn's *lead* is the text from the user's question up to the turn's first own word."""

    def __init__(self, probes: Probes, markup: Markup, end_tokens: Collection[str]) -> None:
        self._probes = probes
        self._markup = markup
        self._end_tokens = end_tokens
        self._answer_lead, _, self._up_to_question = probes.earlier_answer().partition(ANSWER)
        self._after_answer = probes.turn(content=ANSWER).partition(ANSWER)[2]
        self.prompt = self._without_reminder(probes.prompt())

        thoughtful = probes.turn(THOUGHT, ANSWER)
        if THOUGHT not in thoughtful:  # Some templates keep only the reasoning that led to calls.
            thoughtful = probes.turn(THOUGHT, calls=[FIRST])
        lead, has_thought, rest = thoughtful.partition(THOUGHT)
        self._thought_lead = lead if has_thought else ""
        self._after_thought, has_answer, _ = rest.partition(ANSWER)
        self._precedes_answer = bool(has_answer)

        prompts = (self.prompt, self._without_reminder(probes.prompt(thinking=False)))
        leads = filter(None, (*prompts, self._answer_lead, self._thought_lead))
        self._shared_lead = markup.shared_start(*leads) if self._answer_lead else self.prompt

    def learn(self) -> Family:
        """A family without calls."""
        markup = self._markup
        reasoning = self._written_reasoning() or self.mentioned_reasoning()
        lead = self._shared_lead
        if reasoning and reasoning.open.strip() in lead:
            lead = lead[: lead.rindex(reasoning.open.strip())]
        if messages := self._messages(lead):
            ending = self._ending().strip().removeprefix(messages.end)
            family = Family(name="learned", headers=(messages.start,), messages=messages)
            return self._with_boundaries(family, markup.tags(ending)[:1])

        answer_open = without_blocks(self._answer_lead[len(lead) :], reasoning)
        ending = self._ending()
        first = markup.first_marker(ending)
        has_more = bool(markup.tags(ending[len(first) :])) and first.strip() not in self._end_tokens
        if not answer_open and has_more and closes(first, last := markup.last_marker(lead)):
            lead, answer_open = lead[: lead.rindex(last)], last  # The prompt opens the answer.
        answer = Answer(open=answer_open) if answer_open else None
        if answer and closes(first, answer_open):
            answer, ending = replace(answer, close=first.rstrip()), ending[len(first) :]

        units = markup.units(ending)
        at = next((at for at, unit in enumerate(units) if markup.is_tag(unit)), 0)
        turn_ends = list(filter(markup.is_tag, units))[:1]
        family = Family(
            name="learned",
            headers=tuple(filter(None, [self._header(lead, turn_ends)])),
            turn_close="".join(units[:at]).strip(),
            reasoning=reasoning,
            answer=answer,
        )
        return self._with_boundaries(family, turn_ends)

    def opened_reasoning(self) -> Block | None:
        """The block that the prompt leaves open, if its opener says that it is reasoning."""
        block = self.mentioned_reasoning()
        return block if block and self.prompt.rstrip().endswith(block.open) else None

    def mentioned_reasoning(self) -> Block | None:
        """A template that writes no reasoning still opens it, asks for it or cuts it off."""
        source = _COMMENT.sub("", self._probes.template.source)
        tags = _REASONING_TAG.findall(self._markup.last_marker(self.prompt) + self.prompt + source)
        for tag in tags:
            pairs = [(tag, each) for each in tags] + [(each, tag) for each in tags]
            if "/" in tag:
                pairs.append((tag.replace("/", ""), tag))
            elif self.prompt.rstrip().endswith(tag):
                pairs.append((tag, f"{tag[0]}/{tag[1:]}"))
            for opener, closer in pairs:
                if closes(closer, opener):
                    return Block(open=opener, close=closer)
        return None

    def _written_reasoning(self) -> Block | None:
        markup, lead = self._markup, self._thought_lead
        closer = markup.first_marker(self._after_thought)
        if not (lead and closer.strip()):
            return None
        paired = [unit for unit in markup.units(lead) if closes(closer, unit)]
        start = len(self._shared_lead)
        # Apriel's template writes no opener but the one that it prompts with.
        opener = lead[lead.rindex(paired[-1]) :] if paired else lead[start:].lstrip()
        opener = opener or self.prompt[start:].lstrip()
        return Block(open=opener, close=closer) if opener else None

    def _messages(self, lead: str) -> Messages | None:
        """In a series of messages, the header comes again between reasoning and answer."""
        start = self._header(lead, self._markup.tags(lead)[:1])
        if not (start and self._precedes_answer and start in self._after_thought):
            return None
        end, _, answer = self._after_thought.partition(start)
        reasoning = self._thought_lead[len(lead) :]
        return Messages(start=start, end=end.strip(), reasoning=reasoning, answer=answer)

    def _header(self, lead: str, turn_ends: list[str]) -> str:
        """The lead, less the end of the user's turn. Some templates prompt without being asked."""
        question_end = self._markup.shared_start(lead, self._probes.question_end())
        after_end = lead.rpartition(turn_ends[0])[2] if turn_ends else lead
        return lead[len(question_end) :].strip() or after_end.strip() or lead.strip()

    def _ending(self) -> str:
        """What follows an answer. Some templates leave the last turn open."""
        is_ended = bool(self._markup.tags(self._after_answer))
        return self._after_answer if is_ended else self._up_to_question

    def _with_boundaries(self, family: Family, turn_ends: list[str]) -> Family:
        headers, other = family.headers, self._other_header(family, turn_ends)
        after_result = self._probes.prompt_after_result()
        if not any(header in after_result for header in headers):
            opener = family.reasoning.open.strip() if family.reasoning else "\0"
            headers += tuple(self._markup.tags(after_result.partition(opener)[0])[-1:])
        return replace(
            family,
            headers=headers,
            other_headers=(other,) if other and other not in headers else (),
            turn_ends=tuple(turn_ends),
        )

    def _other_header(self, family: Family, turn_ends: list[str]) -> str:
        """The user's header. Its first tag alone also finds the system's and the tools'."""
        rest = self._up_to_question
        user = (rest.rpartition(turn_ends[0])[2] if turn_ends else rest).strip()
        tag = "".join(self._markup.tags(user)[:1])
        if not (tag and user.startswith(tag)):
            return user
        turn = self._probes.turn(THOUGHT, ANSWER, [FIRST]).partition(FIRST.name)[0]
        is_inside_turns = any(tag in turn.partition(header)[2] for header in family.headers)
        return user if is_inside_turns and not family.messages else tag

    def _without_reminder(self, prompt: str) -> str:
        """Command R+ adds a system message between the question and the prompt for an answer."""
        lead = self._answer_lead.strip()
        return prompt[prompt.rindex(lead) :] if lead and prompt.find(lead) > len(lead) else prompt


def without_blocks(text: str, *blocks: Block | None) -> str:
    """The text, less the empty blocks that it starts with."""
    for block in filter(None, blocks):
        for marker in (block.open, block.close):
            text = text.lstrip().removeprefix(marker.strip())
    return text.lstrip()
