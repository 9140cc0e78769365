"""The terminals of one way to spell arguments between tags."""

from collections.abc import Iterable

from thinksplit.split.calls.framing import Framing
from thinksplit.split.lexicon import SPACE, Lexicon, has_code
from thinksplit.split.scanner import any_of, terminals
from thinksplit.split.syntax import CDATA_CLOSE, CDATA_OPEN, JSON_TYPES, TagSyntax

_TAG_START = len("</fun")


class Tags:
    def __init__(
        self,
        framing: Framing,
        key_open: str,
        key_close: str,
        value_close: str,
        value_open: str = "",
        json_key_closes: Iterable[str] = (),
        is_framed: bool = False,
        cdata: tuple[str, str] = ("", ""),
    ) -> None:
        closers = framing.closers.strings
        self.is_framed = is_framed
        self.key_open, self.key_close = key_open, key_close
        self.json_key_closes = set(json_key_closes) - {key_close}
        """If there are any, the closer of a key tells a string from other values."""
        self.cdata_open, self.cdata_close = cdata
        self.value_open, self.value_close = value_open, value_close
        self.key_closes = terminals(self.key_close, *self.json_key_closes)
        self.key_ends = terminals(
            *self.key_closes.strings,
            "\n",
            self.key_open,
            self.value_open,
            self.value_close,
            *closers,
        )
        self.next_tags = terminals(self.key_open, *closers)
        self.next_tag_starts = terminals(*(tag[:_TAG_START] for tag in self.next_tags.strings))
        """A misspelt closer counts only before one of these. So most of HTML's are passed over."""
        own, following = any_of([value_close, *closers]), self.next_tag_starts
        could_follow = rf"{any_of(following.strings)}|(?:{any_of(following.starts)})\Z"
        other_tag = rf"(?!{own})</\w+>(?=[{SPACE}]*(?!{could_follow})[^{SPACE}])"
        is_text = value_close.startswith("</")
        self.element = f"<{value_close[2:-1]}" if is_text else value_open
        """How a tag starts that the value's closer could belong to, inside the value."""
        swapped = key_close if value_open else ""
        self.value_ends = terminals(
            value_close, key_open, "</", self.element, swapped, *closers, skip=other_tag
        )
        self.key_close_remnants = framing.remnants(*self.key_closes.strings, shortest=1)
        self.value_open_remnants = framing.remnants(self.value_open, shortest=3)
        # A value may well start with `>` or `">`, unless a newline has to come first.
        repeats = [text for text in self.key_closes.strings if has_code(text) or len(text) > 2]
        self.repeats = terminals(self.value_open, *repeats)
        self.framed_repeat = terminals(f"{self.key_close}\n" if self.is_framed else "")

    @classmethod
    def of(cls, syntax: TagSyntax, lexicon: Lexicon, framing: Framing) -> "Tags":
        encode = lexicon.encode_marker
        return cls(
            framing,
            key_open=encode(syntax.key_open),
            key_close=encode(syntax.key_close_for("string")),
            value_close=encode(syntax.value_close),
            value_open=encode(syntax.value_open),
            json_key_closes=map(
                encode, map(syntax.key_close_for, {*JSON_TYPES.values(), "integer"})
            ),
            is_framed=syntax.value_newlines,
            cdata=(encode(CDATA_OPEN), encode(CDATA_CLOSE)) if syntax.cdata else ("", ""),
        )
