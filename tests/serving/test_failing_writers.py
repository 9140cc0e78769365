"""A writer that fails gives all that it holds and then the error, even if it is itself at fault."""

import pickle

import pytest

from tests.server.chatting import sse_data, user
from tests.server.test_responses import PATCH, checked_events, final_response, said
from thinksplit.errors import GenerationError
from thinksplit.frontend.apis.chat import ChatRequest
from thinksplit.frontend.apis.completions import CompletionRequest
from thinksplit.frontend.apis.responses.request import ResponsesRequest
from thinksplit.frontend.settings import FrontendSettings
from thinksplit.protocol.messages import Update
from thinksplit.split.events import CallArguments, CallStart, Content, Finish, Reasoning

FAILURE = GenerationError("the engine died")
UNWRITABLE = "\ud800"
ENTRY = {"token": "\n", "logprob": -0.5, "bytes": [10], "top_logprobs": []}


def chat(**fields):
    return ChatRequest(messages=[user("Hi")], **fields)


def failed(request, *updates, error=FAILURE):
    """The whole stream. Each update comes with its choice."""
    writer = pickle.loads(pickle.dumps(request.writer("m", FrontendSettings())))
    lines = [writer.begin(), *(writer.write(*each) for each in updates), writer.fail(error)]
    return b"".join(lines).decode()


def broken(request, *events):
    """The stream of a writer that raises on the last of these updates' events."""
    writer = request.writer("m", FrontendSettings())
    lines = [writer.begin(), *(writer.write(0, Update(each)) for each in events[:-1])]
    with pytest.raises((UnicodeEncodeError, AssertionError)) as fault:
        writer.write(0, Update(events[-1]))
    return b"".join([*lines, writer.fail(fault.value)]).decode()


def choices_before(stream, message="the engine died"):
    assert stream.endswith("data: [DONE]\n\n")
    *chunks, last = sse_data(stream.split("\n"))
    assert message in last["error"]["message"]
    choices = [chunk["choices"][0] for chunk in chunks]
    assert not any(choice["finish_reason"] for choice in choices)
    return [choice for choice in choices if "role" not in choice.get("delta", ())]


def test_each_choice_gets_its_held_reasoning_once():
    stream = failed(
        chat(n=4, stream_reasoning=False),
        (0, Update([Reasoning("a")])),
        (1, Update([Reasoning("b"), Content("c")])),
        (2, Update([Reasoning("d")])),
        (0, Update([Reasoning("e")])),
    )
    assert [(choice["index"], choice["delta"]) for choice in choices_before(stream)] == [
        (1, {"reasoning_content": "b"}),
        (1, {"content": "c"}),
        (0, {"reasoning_content": "ae"}),
        (2, {"reasoning_content": "d"}),
    ]


def test_logprobs_that_wait_for_content_are_delivered():
    stream = failed(chat(n=2, logprobs=True), (1, Update([CallStart(0, "c", "f")], (ENTRY,))))
    _, last = choices_before(stream)
    assert (last["index"], last["logprobs"]) == (1, {"content": [ENTRY]})


def test_a_choice_without_tokens_still_gets_its_echo():
    stream = failed(CompletionRequest(prompt=["a", "b"], echo=True), (1, Update([Content("c")])))
    texts = [(choice["index"], choice["text"]) for choice in choices_before(stream)]
    assert texts == [(1, "bc"), (0, "a")]


def test_the_held_input_of_a_custom_call_is_delivered():
    call = Update([CallStart(0, "c", "apply_patch"), CallArguments(0, '{"input": "a')])
    response = final_response(failed(ResponsesRequest(input="Hi", tools=[PATCH]), (0, call)))
    assert said(response) == [("custom_tool_call", '{"input": "a')]
    assert response["output"][0]["status"] == "incomplete"


def test_a_response_that_fails_after_its_last_token_is_not_also_complete():
    last = Update([Content("a"), Finish("stop", 1, 0)])
    response = final_response(failed(ResponsesRequest(input="Hi"), (0, last)))
    assert (response["status"], response["completed_at"]) == ("failed", None)


@pytest.mark.parametrize(
    "request_", [chat(), CompletionRequest(prompt="a"), ResponsesRequest(input="Hi")], ids=type
)
def test_an_error_that_quotes_half_a_surrogate_pair_is_written(request_):
    lines = failed(request_, error=GenerationError(f"bad {UNWRITABLE}")).split("\n")
    (error,) = (each["error"] for each in sse_data(lines) if "error" in each)
    assert error["message"] == "bad \\ud800"


def test_a_chat_write_that_raises_keeps_the_chunks_before_the_fault():
    stream = broken(chat(stream_reasoning=False), [Reasoning("a")], [Content(UNWRITABLE)])
    (choice,) = choices_before(stream, "internal error")
    assert choice["delta"] == {"reasoning_content": "a"}


def test_held_text_that_cannot_be_written_costs_only_itself(caplog):
    updates = (0, Update([Reasoning(UNWRITABLE)])), (1, Update([Reasoning("a")]))
    (choice,) = choices_before(failed(chat(n=2, stream_reasoning=False), *updates))
    assert (choice["index"], choice["delta"]) == (1, {"reasoning_content": "a"})
    assert "could not be written" in caplog.text


@pytest.mark.parametrize("kind", [Reasoning, Content])
def test_a_response_write_that_raises_keeps_the_text_before_the_fault(kind):
    request = ResponsesRequest(input="Hi", include=["reasoning.encrypted_content"])
    response = final_response(broken(request, [kind("a")], [kind("b"), kind(UNWRITABLE)]))
    assert response["status"] == "failed"
    assert [text for _, text in said(response)] == ["ab"]


@pytest.mark.parametrize(
    "events",
    [[CallStart(0, "c", UNWRITABLE)], [CallArguments(0, "{}")]],
    ids=["an item that cannot be written", "arguments without a call"],
)
def test_a_response_whose_item_is_broken_still_fails(events):
    *_, error, last = checked_events(broken(ResponsesRequest(input="Hi"), events))
    assert (error["type"], last["type"]) == ("error", "response.failed")


def test_a_response_that_cannot_be_written_at_all_still_gives_an_error():
    writer = ResponsesRequest(input="Hi").writer(UNWRITABLE, FrontendSettings())
    with pytest.raises(UnicodeEncodeError) as fault:
        writer.begin()
    (error,) = checked_events(writer.fail(fault.value).decode())
    assert "internal error" in error["error"]["message"]
