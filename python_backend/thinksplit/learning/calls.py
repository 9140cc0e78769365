"""Learning where a turn's calls stand, and giving a family each syntax that they may be in."""

from collections.abc import Collection, Iterator

from msgspec.structs import replace

from thinksplit.learning.markup import Markup, closes
from thinksplit.learning.probes import ANSWER, FIRST, SECOND, THOUGHT, Probes
from thinksplit.learning.syntaxes import SyntaxLearner
from thinksplit.learning.turns import without_blocks
from thinksplit.split.family import NAME, Family, Messages, head_parts
from thinksplit.split.syntax import CDATA_OPEN


class CallLearner:
    def __init__(self, probes: Probes, markup: Markup, end_tokens: Collection[str]) -> None:
        self._probes = probes
        self._markup = markup
        self._end_tokens = end_tokens
        marked_up = FIRST._replace(arguments={"zakey": "<b>&\n"})
        self._has_cdata = CDATA_OPEN in probes.turn(calls=[marked_up])

    def guesses(self, family: Family) -> Iterator[Family]:
        """The family, which has no calls yet, with each guess at them."""
        turn = self._probes.turn(calls=[FIRST, SECOND]) or self._probes.turn(calls=[FIRST])
        if not (family.headers and FIRST.name in turn):
            return
        text = turn.partition(family.headers[0])[2]
        if not family.messages and text.lstrip().startswith(family.turn_ends):
            # GigaChat3 ends its text as it ends a turn, and then goes on to its call.
            turn_close = self._markup.first_marker(text.lstrip())
            text = text.lstrip().removeprefix(turn_close)
            family = replace(family, turn_close=turn_close, turn_ends=())
        family, text = self._up_to_end(family, text)
        if family.messages:
            yield from self._in_messages(family, family.messages, text)
            return
        text = without_blocks(text, family.reasoning, family.answer)
        for syntax in SyntaxLearner(text, self._markup, self._has_cdata).guesses():
            yield replace(family, calls=(syntax,))

    def _up_to_end(self, family: Family, text: str) -> tuple[Family, str]:
        """Calls may end their turn with a token of their own, which the family then gets."""
        next_turns = () if family.messages else family.other_headers
        ends = [family.turn_close.strip(), *family.turn_ends, *self._end_tokens, *next_turns]
        after_name = text.find(FIRST.name) + 1
        if places := [
            text.index(end, after_name) for end in ends if end and end in text[after_name:]
        ]:
            return family, text[: min(places)]
        last = self._markup.last_marker(text)
        rest = text.rstrip().removesuffix(last)
        is_closer = last in rest or any(closes(last, unit) for unit in self._markup.units(rest))
        ends_answers = self._markup.tags(self._probes.after_answer)
        if ends_answers and self._markup.is_tag(last) and not is_closer:
            return replace(family, turn_ends=(*family.turn_ends, last)), rest
        return family, text

    def _in_messages(self, family: Family, messages: Messages, text: str) -> Iterator[Family]:
        first = next((each for each in text.split(messages.start) if FIRST.name in each), "")
        first = first.rstrip().removesuffix(messages.end)
        body_open = head_parts(messages.answer)[-1][0]
        head_end = body_open if body_open in first else "".join(self._markup.tags(first)[:1])
        if not head_end:
            return
        head, _, body = first.partition(head_end)
        call = head.replace(FIRST.name, NAME) + head_end
        messages = replace(messages, call=call, preamble=self._preamble(messages))
        if FIRST.name in head and FIRST.name not in body:
            yield replace(family, messages=messages)
        for syntax in SyntaxLearner(body, self._markup, self._has_cdata).guesses():
            yield replace(family, messages=messages, calls=(syntax,))

    def _preamble(self, messages: Messages) -> str:
        before, has_text, _ = self._probes.turn(THOUGHT, ANSWER, [FIRST]).partition(ANSWER)
        head = before.rpartition(messages.start)[2]
        return head if has_text and head not in (messages.answer, messages.reasoning) else ""
