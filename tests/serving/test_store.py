"""The store's bounds on a clock of its own, and the conversations that Responses keep in it."""

import asyncio
import json

import pytest

from thinksplit.frontend.apis.responses.history import History
from thinksplit.frontend.errors import HttpError
from thinksplit.frontend.settings import FrontendSettings
from thinksplit.frontend.store import Store

KILOBYTE = bytes(1000)


def test_what_has_gone_unused_for_longest_makes_room():
    store = Store(max_bytes=4000, max_seconds=60)
    for key in (b"a", b"b", b"c", b"c"):
        store.put({key: KILOBYTE})
    store.get([b"a"])
    store.put({b"d": KILOBYTE})
    store.put({b"huge": KILOBYTE * 4})
    assert store.get([b"a", b"b", b"c", b"d", b"huge"]) == [
        KILOBYTE,
        None,
        KILOBYTE,
        KILOBYTE,
        None,
    ]


def test_text_leaves_an_idle_store_and_stays_while_it_is_used():
    now = 0
    store = Store(max_bytes=4000, max_seconds=60, clock=lambda: now)
    store.put({b"used": b"1", b"idle": b"2"})
    now = 59
    store.get([b"used"])
    now = 61
    store.drop_excess()
    assert list(store._entries) == [b"used"]
    now = 120
    assert store.get([b"used"]) == [None]


def turn(store, number, key="key", settings=None, **fields):
    """The input that a request ends up with. Its response is `resp_N`, with the item `msg_N`."""

    async def run():
        history = History(store, settings or FrontendSettings(), key)
        body = await history.complete(json.dumps(fields).encode())
        history.keep_input()
        await history.keep_output(f"resp_{number}", [answer(number)])
        return json.loads(body)["input"]

    return asyncio.run(run())


def answer(number):
    return {"type": "message", "id": f"msg_{number}", "role": "assistant", "content": str(number)}


def user(text):
    return {"role": "user", "content": text}


@pytest.fixture
def store():
    return Store(max_bytes=300_000, max_seconds=60)


def test_a_conversation_grows_and_branches(store):
    turn(store, 1, input="a\ud83d", instructions="Only for this turn.")
    start = [user("a\ufffd"), answer(1)]
    assert turn(store, 2, input=[user("b")], previous_response_id="resp_1") == [*start, user("b")]
    assert turn(store, 3, previous_response_id="resp_2") == [*start, user("b"), answer(2)]
    assert turn(store, 4, input="c", previous_response_id="resp_1") == [*start, user("c")]
    references = [{"type": "item_reference", "id": "msg_4"}, {"id": "msg_1"}, answer(9)]
    assert turn(store, 5, input=references) == [answer(4), answer(1), answer(9)]


def test_a_long_conversation_is_stored_once(store):
    turn(store, 0, input="a" * 200_000)
    for number in range(1, 50):
        turn(store, number, input="b", previous_response_id=f"resp_{number - 1}")
    assert len(turn(store, 50, previous_response_id="resp_0")) == 2


@pytest.mark.parametrize(
    ("fields", "status", "code"),
    [
        ({"previous_response_id": "resp_1", "key": "other"}, 400, "previous_response_not_found"),
        ({"previous_response_id": "msg_1"}, 400, "previous_response_not_found"),
        ({"input": [{"id": "msg_1"}], "key": ""}, 404, None),
        ({"input": [{"id": "resp_1"}]}, 404, None),
        (
            {"input": [{"id": "msg_1"}] * 100, "settings": FrontendSettings(max_body_bytes=5000)},
            413,
            "content_too_large",
        ),
    ],
)
def test_a_miss_is_an_error(store, fields, status, code):
    turn(store, 1, input="a")
    with pytest.raises(HttpError) as error:
        turn(store, 2, **fields)
    assert (error.value.status, error.value.code) == (status, code)


def test_a_conversation_that_has_lost_an_item_is_not_continued(store):
    turn(store, 1, input="a" * 200_000)
    turn(store, 2, input="b" * 200_000)
    with pytest.raises(HttpError, match="resp_1' not found"):
        turn(store, 3, previous_response_id="resp_1")
