"""`previous_response_id` and `item_reference`: earlier items come back out of the store.

An item is stored once, under its digest, however many turns repeat it. The id of a response or of
an item leads to the digests of what it stands for. All keys are hashed with the API key, so under
any other key nothing is found. Items are never parsed here: this runs before a large body leaves
for its own process.
"""

import asyncio
import hashlib
import logging
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Raw

from thinksplit.frontend.apis.fields import Json
from thinksplit.frontend.apis.responses.request import MAX_ITEMS
from thinksplit.frontend.body import check_punctuation, too_large
from thinksplit.frontend.errors import HttpError
from thinksplit.frontend.settings import FrontendSettings
from thinksplit.frontend.store import Store
from thinksplit.protocol.json_input import decode_json

log = logging.getLogger("thinksplit")

_DIGEST_BYTES = 16
_NULL = Raw(b"null")


class _ItemHead(msgspec.Struct):
    type: str | None = None
    role: str | None = None
    id: str | None = None


class History:
    """Of one request."""

    def __init__(self, store: Store, settings: FrontendSettings, api_key: str) -> None:
        self._store = store
        self._settings = settings
        self._owner = hashlib.blake2b(api_key.encode()).digest()
        self._input: list[Any] = []
        self._input_digests: asyncio.Future[bytes] | None = None

    async def complete(self, body: bytes) -> bytes:
        """The body with all that it refers to in its input. A bad one is the parser's to refuse."""
        check_punctuation(body)
        fields = decode_json(body, "the body", dict[str, Raw])
        items = _items_of(fields.get("input", _NULL))
        if items is None or len(items) > MAX_ITEMS:
            return body
        self._input = items
        previous = _decoded(fields.get("previous_response_id", _NULL), str)
        references = {at: id for at, item in enumerate(items) if (id := _referred_id(item))}
        if not (previous or references):
            return body
        self._input = await asyncio.to_thread(self._recall, previous, references, len(body))
        return msgspec.json.encode(fields | {"input": self._input})

    def keep_input(self) -> None:
        """At the start, since a request must not hold its body for as long as it runs."""
        items, self._input = self._input, []
        self._input_digests = asyncio.ensure_future(asyncio.to_thread(self._put_items, items))

    async def keep_output(self, response_id: str, output: list[Json]) -> None:
        """Before the response ends, since its follow-up may reach another worker at once."""
        assert self._input_digests is not None
        try:
            earlier = await self._input_digests
            await asyncio.to_thread(self._put_response, response_id, earlier, output)
        except Exception:  # The client has its answer all the same.
            log.exception("a response could not be stored")

    def _put_items(self, items: list[Any]) -> bytes:
        digests = [self._key(item, b"content") for item in items]
        self._store.put(dict(zip(digests, map(bytes, items), strict=True)))
        return b"".join(digests)

    def _put_response(self, response_id: str, earlier: bytes, output: list[Json]) -> None:
        digests = self._put_items(list(map(msgspec.json.encode, output)))
        ids = [self._key(item["id"].encode(), b"item") for item in output]
        response = {self._key(response_id.encode(), b"response"): earlier + digests}
        self._store.put(dict(zip(ids, _cut(digests), strict=True)) | response)

    def _recall(self, previous: str | None, references: dict[int, str], size: int) -> list[Raw]:
        items = list(self._input)
        earlier: list[bytes | None] = []
        if previous:
            (digests,) = self._store.get([self._key(previous.encode(), b"response")])
            earlier = self._store.get(_cut(digests)) if digests else [None]
            if None in earlier:
                message = self._miss("Previous response", previous)
                code, param = "previous_response_not_found", "previous_response_id"
                raise HttpError(400, message, code=code, param=param)
        found = self._store.get([self._key(id.encode(), b"item") for id in references.values()])
        contents = self._store.get([digest or b"" for digest in found])
        for (at, id), content in zip(references.items(), contents, strict=True):
            if content is None:
                raise HttpError(404, self._miss("Item", id), param="input")
            items[at] = content
        recalled = [each for each in (*earlier, *contents) if each]
        if size + sum(map(len, recalled)) > self._settings.max_body_bytes:
            raise too_large(self._settings.max_body_bytes)
        return [Raw(item) for item in (*filter(None, earlier), *items)]

    def _miss(self, what: str, id: str) -> str:
        reason = "This server stores nothing"
        if self._settings.store_bytes:
            reason = "It has expired, was not stored, or belongs to another key or replica"
        return f"{what} with id '{id[:200]}' not found. {reason}: send it whole in the input."

    def _key(self, data: bytes, kind: bytes) -> bytes:
        hash = hashlib.blake2b(data, digest_size=_DIGEST_BYTES, key=self._owner, person=kind)
        return hash.digest()


def _items_of(given: Raw) -> list[Raw] | None:
    if memoryview(given)[0] == ord('"'):
        return [Raw(msgspec.json.encode({"role": "user", "content": given}))]
    items: list[Raw] | None = [] if given == _NULL else _decoded(given, list[Raw])
    return items


def _referred_id(item: Raw) -> str | None:
    """A reference may leave its type out."""
    head: _ItemHead = _decoded(item, _ItemHead) or _ItemHead()
    return head.id if head.type == "item_reference" or not (head.type or head.role) else None


def _decoded(given: Raw, shape: Any) -> Any:
    with suppress(ValueError, RecursionError):
        return msgspec.json.decode(given, type=shape)
    return None


def _cut(digests: bytes) -> list[bytes]:
    return [digests[at : at + _DIGEST_BYTES] for at in range(0, len(digests), _DIGEST_BYTES)]
