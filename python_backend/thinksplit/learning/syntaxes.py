"""Learning a syntax of calls from the text of one probe call, or of two.

Each grammar finds where the calls' own words stand. The text before, between and after them holds
the markers. A guess that is wrong does no harm, because it fails its round trip.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from thinksplit.chat.samples import shared_length
from thinksplit.learning.markup import Markup, without_space
from thinksplit.learning.probes import FIRST, SECOND
from thinksplit.split.syntax import (
    CDATA_CLOSE,
    CDATA_OPEN,
    AnySyntax,
    BareKeySyntax,
    Call,
    ElementSyntax,
    JsonSyntax,
    NamedJsonSyntax,
    PythonSyntax,
    TagSyntax,
)

Span = tuple[int, int]
Fields = dict[str, Any]

_DECODER = json.JSONDecoder()
_ID_AT_END = re.compile(r"[\w-]*[0-9]\Z")


class SyntaxLearner:
    def __init__(self, text: str, markup: Markup, has_cdata: bool) -> None:
        """`text` is all that the model writes for `FIRST`, and perhaps for `SECOND` too."""
        self._text = text.replace(CDATA_OPEN, "").replace(CDATA_CLOSE, "") if has_cdata else text
        self._markup = markup
        self._has_cdata = has_cdata
        self._calls = [call for call in (FIRST, SECOND) if call.name in text]

    def guesses(self) -> Iterator[AnySyntax]:
        grammars = self._json, self._named_json, self._python, self._bare_keys
        for guess in (*grammars, self._elements, self._tags) if self._calls else ():
            # Either a word is not where this grammar has it, or a marker that it needs is empty.
            with suppress(ValueError):
                yield guess()

    def _json(self) -> JsonSyntax:
        spans = [self._object_with(call.name, self._last_value(call)) for call in self._calls]
        members = json.loads(self._text[slice(*spans[0])])
        if FIRST.name in members:
            return JsonSyntax(name_is_key=True, **self._list_markers(spans))
        keys, values = list(members), list(members.values())
        holds_arguments = [self._last_value(FIRST) in str(value) for value in values]
        ids = (key for key in keys if "id" in re.split("[_-]", key.lower()))
        return JsonSyntax(
            name_key=keys[values.index(FIRST.name)],
            arguments_key=keys[holds_arguments.index(True)],
            id_key=next(ids, ""),
            **self._list_markers(spans),
        )

    def _python(self) -> PythonSyntax:
        spans = [self._span(call, "(", ")") for call in self._calls]
        markers = self._list_markers(spans)
        markers["in_lines"] = not markers.pop("in_list", False)
        return PythonSyntax(**markers)

    def _bare_keys(self) -> BareKeySyntax:
        spans = [self._span(call, "{", "}") for call in self._calls]
        quote = self._between("zakey:", "Zavalue")
        return BareKeySyntax(quote=quote, **self._markers(*self._gaps(spans)))

    def _named_json(self) -> NamedJsonSyntax:
        arguments = [self._object_with("zakey", self._last_value(call)) for call in self._calls]
        after_name = self._text[self._end_of(FIRST.name) : arguments[0][0]]
        ends = [end for _, end in arguments]
        markers = self._named_markers(after_name, ends)
        if "```" in after_name:
            fence, has_fence, markers["call_close"] = markers["call_close"].partition("```")
            markers["arguments_close"] = fence + has_fence
        return NamedJsonSyntax(**markers)

    def _elements(self) -> ElementSyntax:
        prefix = self._between("Zavalue", "</zakey>")
        after_name = self._between(FIRST.name, prefix + "<zakey>")
        ends = [self._end_of(f"</{[*call.arguments][-1]}>", call) for call in self._calls]
        return ElementSyntax(tag_prefix=prefix, **self._named_markers(after_name, ends))

    def _tags(self) -> TagSyntax:
        markup = self._markup
        after_name, after_value = (
            self._between(FIRST.name, "zakey"),
            self._between("Zavalue", "zbkey"),
        )
        # Where a name and a value end alike, the first marker is that end.
        shared = markup.shared_end(after_name, after_value[len(markup.first_marker(after_value)) :])
        key_open = shared.lstrip()
        value_close = after_value.removesuffix(key_open).strip()
        key_close, value_open = self._key_close(self._between("zakey", "Zavalue"))
        other_close, _ = self._key_close(self._between("zckey", self._last_value(FIRST)))

        fields: Fields = {"key_close": key_close}
        type_open, says_string, after_type = key_close.rpartition("string")
        if says_string and other_close in (
            type_open + it + after_type for it in ("number", "integer")
        ):
            fields = {"type_open": type_open, "key_close": after_type}
        elif other_close != key_close:
            fields["json_key_close"] = other_close
        ends = [self._end_of(value_close, call, self._last_value(call)) for call in self._calls]
        fields |= self._named_markers(after_name.removesuffix(key_open), ends)
        if fields["name_close"].endswith("\n"):  # Each argument then ends its own line.
            fields["call_close"] = fields["call_close"].lstrip()
        return TagSyntax(
            key_open=key_open,
            value_open=value_open,
            value_close=value_close,
            value_newlines=after_value.startswith("\n") and "\nZavalue" in self._text,
            cdata=self._has_cdata,
            **fields,
        )

    def _key_close(self, text: str) -> tuple[str, str]:
        """The closer of a key, and the opener of its value if that is a tag of its own."""
        text = text.strip()
        last = self._markup.last_marker(text)
        rest = text.removesuffix(last)
        return (rest, last) if rest and self._markup.is_tag(last) else (text, "")

    def _named_markers(self, after_name: str, ends: list[int]) -> Fields:
        """For a syntax in which a call reaches from its bare name to one of these ends."""
        starts = [self._text.index(call.name) for call in self._calls]
        lead, middle, trail = self._gaps(list(zip(starts, ends, strict=True)))
        fields: Fields = {}
        if id_close := _after_id(lead, middle):
            fields["id_close"] = id_close
            lead = _ID_AT_END.sub("", lead.removesuffix(id_close))
            middle = middle and _ID_AT_END.sub("", middle.removesuffix(id_close))

        after_second = self._text.partition(SECOND.name)[2]
        alike = after_name[: shared_length(after_name, after_second)]
        prefix = re.search(r"[\w.-]*\Z", lead)
        if FIRST.id in after_name:
            fields["id_open"], _, after_name = after_name.partition(FIRST.id)
        elif prefix and prefix[0] and re.match(":[0-9]", after_name):
            fields["id_prefix"], after_name = prefix[0], after_name[2:]
            lead, middle = lead.removesuffix(prefix[0]), middle and middle.removesuffix(prefix[0])
        elif after_second and after_name[len(alike) :][:1].isdecimal():
            fields["index_open"], after_name = alike, after_name[len(alike) + 1 :]
        return fields | {"name_close": after_name} | self._markers(lead, middle, trail)

    def _list_markers(self, spans: list[Span]) -> Fields:
        lead, middle, trail = self._gaps(spans)
        if middle is not None and middle.strip() not in ("", ",", ";"):
            markers = self._markers(lead, middle, trail)
            if markers["open"] and not markers["one_per_block"]:
                return markers
            return {"open": lead, "close": trail}
        fields: Fields = {"in_lines": middle is not None}
        if lead.rstrip().endswith("[") and trail.lstrip().startswith("]"):
            fields, lead, trail = {"in_list": True}, lead.rstrip()[:-1], trail.lstrip()[1:]
        # A model may leave out a closing fence, and the tag after it must still end the calls.
        fence = self._markup.first_marker(trail)
        if "```" in fence and fence != trail:
            fields["call_close"], trail = fence, trail.removeprefix(fence)
        return fields | {"open": lead, "close": trail}

    def _markers(self, lead: str, middle: str | None, trail: str) -> Fields:
        """What stands between two calls closes one and opens the next. The rest is the block's."""
        markup = self._markup
        call_open, call_close = lead, trail
        if middle is not None and without_space(middle) != without_space(trail + lead):
            call_open = markup.shared_end(lead, middle).lstrip()
            call_close = markup.shared_start(trail, middle.removesuffix(call_open))
        start, end = lead.removesuffix(call_open), trail.removeprefix(call_close)

        # Reading is more tolerant if the outer one of two markers is known as the block's.
        outer_open, outer_close = markup.first_marker(call_open), markup.last_marker(call_close)
        inner_open, inner_close = call_open[len(outer_open) :], call_close.removesuffix(outer_close)
        one_per_block = not (start or end) and bool(inner_open and inner_close.strip())
        if one_per_block:
            start, call_open, call_close = outer_open, inner_open, inner_close.rstrip()
            end = inner_close[len(call_close) :] + outer_close
        return {
            "open": start,
            "close": end,
            "call_open": call_open,
            "call_close": call_close,
            "one_per_block": one_per_block,
        }

    def _gaps(self, spans: list[Span]) -> tuple[str, str | None, str]:
        """The text before the calls, between them if there are two, and after them."""
        text = self._text
        middle = text[spans[0][1] : spans[1][0]] if len(spans) > 1 else None
        return text[: spans[0][0]].lstrip(), middle, text[spans[-1][1] :].rstrip()

    def _object_with(self, word: str, value: str) -> Span:
        """The innermost JSON object that holds a call's last value, and this word."""
        place = self._text.index(value)
        for start in reversed([at for at in range(place) if self._text[at] == "{"]):
            with suppress(ValueError):
                _, end = _DECODER.raw_decode(self._text, start)
                if end > place and word in self._text[start:end]:
                    return start, end
        raise ValueError("no JSON object holds it")

    def _span(self, call: Call, opener: str, closer: str) -> Span:
        start = self._text.index(call.name + opener)
        return start, self._end_of(closer, call, self._last_value(call))

    def _between(self, before: str, after: str) -> str:
        start = self._end_of(before)
        return self._text[start : self._text.index(after, start)]

    def _end_of(self, text: str, call: Call = FIRST, after: str = "") -> int:
        start = self._text.index(after or call.name)
        return self._text.index(text, start) + len(text)

    @staticmethod
    def _last_value(call: Call) -> str:
        return str([*call.arguments.values()][-1])


def _after_id(lead: str, middle: str | None) -> str:
    """The text between an id, or a number that counts the calls, and the name."""
    if FIRST.id in lead or middle is None:
        return lead.partition(FIRST.id)[2]
    alike = lead[len(lead) - shared_length(lead[::-1], middle[::-1]) :]
    is_counted = all(_ID_AT_END.search(text.removesuffix(alike)) for text in (lead, middle))
    return alike if is_counted else ""
