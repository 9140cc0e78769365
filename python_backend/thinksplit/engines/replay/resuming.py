"""Where a recording goes on after forced text, and whether it fits a guide.

A recording cannot be steered. So it goes on from its own close marker, and one that does not say
what a guide or a forced call demands is refused, never played as if it did.
"""

import json
import re
from itertools import accumulate

import jsonschema
import referencing
from referencing.exceptions import Unresolvable

from thinksplit.encoding import PromptEncoder
from thinksplit.engines.base import Generation
from thinksplit.engines.guides import check_guide, unusable, written_schema
from thinksplit.errors import RequestError
from thinksplit.protocol.sampling import Guide
from thinksplit.splitter import Splitter


class Resumer:
    def __init__(self, splitter: Splitter, encoder: PromptEncoder) -> None:
        self._token_bytes = splitter.token_bytes
        self._encode = encoder.encode_piece
        self._close_marker = splitter.family.forcing.close_reasoning.strip()
        self._close_ids = self._encode(self._close_marker)

    def check(self, guide: Guide) -> None:
        if guide.kind not in ("json_object", "json_schema"):
            message = f"the replay engine cannot enforce a guide of kind {guide.kind}"
            raise RequestError(message, param="guide")
        check_guide(guide)
        try:
            jsonschema.Draft202012Validator.check_schema(json.loads(written_schema(guide)))
        except jsonschema.SchemaError as error:
            raise unusable(guide, f"{error.message}, at {error.json_path}") from None
        except RecursionError:
            raise unusable(guide, "it is nested too deeply") from None
        except OverflowError as error:  # Of a pattern's count.
            raise unusable(guide, error) from None

    def resume(
        self, recorded: list[int], generation: Generation, is_cut: bool
    ) -> tuple[list[int], bool]:
        """The tokens to play, and whether they complete the guide."""
        count = len(generation.continued_ids)
        if not generation.guide and recorded[:count] == generation.continued_ids:
            return recorded[count:], False
        answer, said = self._after_close(recorded), self._after_close(generation.continued_ids)
        if answer is None:
            answer = recorded if said is None else []
        said_bytes = self._bytes(generation.continued_ids if said is None else said)
        data = self._bytes(answer)
        start = _find_end(said_bytes, data)
        if start is None:
            if is_cut or not (data or generation.guide):
                return [], False
            raise RequestError("the recording does not hold the tool call or answer asked for")
        if generation.guide is None:
            return self._slice(answer, start, len(data)), False

        text = data[start:].decode(errors="replace").lstrip()
        start = len(data) - len(data[start:].lstrip())
        try:
            value, end = json.JSONDecoder().raw_decode(text)
        except ValueError:
            if is_cut:
                return self._slice(answer, start, len(data)), False
            raise RequestError("the recording's answer is not the JSON asked for") from None
        _validate(value, generation.guide)
        return self._slice(answer, start, start + len(text[:end].encode())), True

    def _bytes(self, token_ids: list[int]) -> bytes:
        return b"".join(map(self._token_bytes, token_ids))

    def _after_close(self, token_ids: list[int]) -> list[int] | None:
        if len(self._close_ids) == 1:
            (close_id,) = self._close_ids
            return token_ids[token_ids.index(close_id) + 1 :] if close_id in token_ids else None
        data, marker = self._bytes(token_ids), self._close_marker.encode()
        if not marker or marker not in data:
            return None
        return self._slice(token_ids, data.index(marker) + len(marker), len(data))

    def _slice(self, token_ids: list[int], start: int, end: int) -> list[int]:
        """The tokens of a range of bytes. One that the range cuts is spelled anew."""
        pieces = [self._token_bytes(each) for each in token_ids]
        kept: list[int] = []
        offsets = accumulate(map(len, pieces), initial=0)
        for token_id, piece, offset in zip(token_ids, pieces, offsets, strict=False):
            if start <= offset and offset + len(piece) <= end:
                kept.append(token_id)
            elif part := piece[max(0, start - offset) : max(0, end - offset)]:
                kept += self._encode(part.decode(errors="ignore"))
        return kept


def _find_end(said: bytes, data: bytes) -> int | None:
    """Where `said` ends in `data`, however either is spaced."""
    letters = [re.escape(bytes([byte])) for byte in b"".join(said.split())]
    trailing = rb"[\r\n]*" if said.endswith(b"\n") else rb" *" if said.endswith(b" ") else b""
    found = re.search(rb"\s*".join(letters) + trailing, data)
    return found.end() if found else None


def _validate(value: object, guide: Guide) -> None:
    schema = json.loads(written_schema(guide))
    # An empty registry: a `$ref` is resolved inside its schema, or not at all.
    validator = jsonschema.Draft202012Validator(schema, registry=referencing.Registry())
    try:
        validator.validate(value)
    except jsonschema.ValidationError as error:
        raise RequestError(f"the recording does not fit the schema: {error.message}") from None
    except RecursionError:
        raise unusable(guide, "a $ref leads back to itself, or is nested too deeply") from None
    except Unresolvable as error:
        message = f"a $ref does not resolve inside its schema: {error}"
        raise RequestError(message, param="guide") from None
    except Exception as error:  # A `$ref` can lead to a part that was never checked as a schema.
        raise unusable(guide, error) from None
