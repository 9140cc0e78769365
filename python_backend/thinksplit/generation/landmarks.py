"""Where a turn can be steered: the tokens that end a leg, and the texts that open a call."""

from collections.abc import Iterator, Mapping

from thinksplit.protocol.sampling import Guide
from thinksplit.split.family import Family
from thinksplit.split.lexicon import can_be_marker
from thinksplit.split.syntax import Call, JsonSyntax, PythonSyntax, Syntax

_NAME = "name"


class Landmarks:
    def __init__(self, family: Family, added_tokens: Mapping[str, int]) -> None:
        self._family = family
        messages, block = family.messages, family.reasoning
        self.reasoning_open = (
            messages.reasoning if messages else block.open if block else ""
        ).strip()
        close = added_tokens.get(family.forcing.close_reasoning.strip())
        self.close_ids = () if close is None else (close,)
        """The token that closes reasoning, if one does so by itself."""
        self.opener_tokens: dict[int, tuple[str, Syntax | None]] = {}
        """Tokens near the start of a call that nothing else has, each with its text and syntax."""
        for syntax in family.calls or [None] * family.calls_tools:
            if token := self._own_token(syntax, added_tokens):
                self.opener_tokens.setdefault(added_tokens[token], (token, syntax))
        self.openers = [text for each in family.calls if (text := _opener(each))]
        self._starts = [text for each in family.calls for text in _starts(each)]
        # An opener counts from its first token on, whatever has become of the rest.
        self._token_starts = [
            _opener(syntax).partition(token)[0] + token
            for token, syntax in self.opener_tokens.values()
        ]

    def _own_token(self, syntax: Syntax | None, added_tokens: Mapping[str, int]) -> str | None:
        family = self._family
        call = family.write_calls([Call(_NAME, {})], syntax)
        head = call.partition("{")[0] if family.messages else _opener(syntax)
        others = other_markers(family)
        own = (
            token
            for token in added_tokens
            if token in head and can_be_marker(token) and not any(token in it for it in others)
        )
        return min(own, key=lambda token: (head.index(token), -len(token)), default=None)

    def rest_of_call(self, opener_id: int, name: str) -> str:
        """What follows one of `opener_tokens` in a call without arguments."""
        token, syntax = self.opener_tokens[opener_id]
        return self._family.write_calls([Call(name, {})], syntax).partition(token)[2]

    def from_opener_beyond(self, said: str, held: str) -> str:
        """The end of the held text, from the first opener that is not among those in `said`."""
        ends = [""]
        for opener in (*self.openers, *self._token_starts):
            _, *rest = held.split(opener)
            ends.append("".join(opener + each for each in rest[said.count(opener) :]))
        return max(ends, key=len)

    def call_start(self, prompt_end: str, held: str) -> int | None:
        """Where in the held text a call begins. None if the prompt has too much of it."""
        messages, frame = self._family.messages, self._family.forcing.call
        if messages:
            ended, end, _ = held.rpartition(messages.end.strip())
            return len(ended + end) if held else None
        opening = frame.before_name if frame else ""
        if any(prompt_end.endswith(opening[:end]) for end in self._opener_ends(opening)):
            return 0
        starts = (*self._starts, *self._token_starts)
        return min((held.index(it) for it in starts if it in held), default=None)

    def _opener_ends(self, opening: str) -> range:
        """The lengths of all its starts that hold the whole opener."""
        opener = _opener(next(iter(self._family.calls), None))
        return range(opening.find(opener) + max(len(opener), 1), len(opening) + 1)

    @property
    def diversion(self) -> Guide:
        """Text that starts no call and no reasoning, and is not blank."""
        initials = {text[0] for text in (*self._starts, self.reasoning_open) if text} | {"<"}
        signs = "".join(f"\\{sign}" if sign in "[]^-\\" else sign for sign in sorted(initials))
        return Guide("regex", f"[^ \\t\\r\\n{signs}][^\\r]*")


def other_markers(family: Family) -> list[str]:
    """Kimi K3 opens its reasoning and its answer with the token that also opens its calls."""
    blocks = filter(None, (family.reasoning, family.answer))
    markers = [family.turn_close, *(block.open + block.close for block in blocks)]
    if messages := family.messages:
        markers += messages.start, messages.reasoning, messages.answer, messages.preamble
    return markers


def _opener(syntax: Syntax | None) -> str:
    return syntax.opener.strip() if syntax else ""


def _starts(syntax: Syntax) -> Iterator[str]:
    if _opener(syntax):
        yield from filter(None, (syntax.open.strip(), syntax.call_open.strip()))
    elif isinstance(syntax, JsonSyntax | PythonSyntax):
        yield from "{["
