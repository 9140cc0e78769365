import json

import litellm
import openai
import pytest

from tests.server.chatting import user
from tests.server.recordings import TIDE_TIMES, TOOLS

# LiteLLM's own models raise dozens.
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")

litellm.telemetry = False
litellm.disable_hf_tokenizer_download = True


def complete(server, provider, messages, stream):
    answer = litellm.completion(
        model=f"{provider}/hybrid",
        api_base=f"{server.url}/v1",
        api_key="none",
        messages=messages,
        tools=TOOLS,
        stream=stream,
        stream_options={"include_usage": True} if stream else None,
    )
    return litellm.stream_chunk_builder(list(answer)) if stream else answer


@pytest.mark.parametrize("provider", ["hosted_vllm", "openai"])
def test_a_tool_loop_hands_the_reasoning_back(server, stream, provider):
    first = complete(server, provider, [user("[call]")], stream)
    turn = first.choices[0].message
    (call,) = turn.tool_calls
    assert turn.reasoning_content == "Ask the table." and not turn.content
    assert first.choices[0].finish_reason == "tool_calls"
    assert call.function.name == "tide_times"
    assert json.loads(call.function.arguments) == {"port": "Oban"}
    usage = first.usage
    assert 0 < usage.completion_tokens_details.reasoning_tokens < usage.completion_tokens

    result = {"role": "tool", "tool_call_id": call.id, "content": "High water at Oban: 06:10"}
    answer = complete(server, provider, [user("[call]"), turn, result], stream).choices[0].message
    assert (answer.reasoning_content, answer.content) == ("It says 06:10.", "At 06:10.")


def test_a_tool_loop_over_responses(server, stream):
    def respond(items):
        answer = litellm.responses(
            model="openai/hybrid",
            api_base=f"{server.url}/v1",
            api_key="none",
            input=items,
            tools=[{"type": "function", **TIDE_TIMES}],
            stream=stream,
        )
        return (list(answer)[-1].response if stream else answer).model_dump()["output"]

    reasoning, call = respond([user("[call]")])
    result = {"type": "function_call_output", "call_id": call["call_id"], "output": "06:10"}
    _, message = respond([user("[call]"), reasoning, call, result])
    assert message["content"][0]["text"] == "At 06:10."


def failing(server, provider):
    address = {"api_base": f"{server.url}/v1", "api_key": "none"}
    return {"model": f"{provider}/hybrid", "stream": True, **address}


@pytest.mark.parametrize("provider", ["hosted_vllm", "openai"])
def test_a_failure_raises_after_the_text_so_far(server, provider):
    chunks = litellm.completion(messages=[user("[late failure]")], **failing(server, provider))
    text = ""
    with pytest.raises(openai.APIError, match="engine failure"):
        for chunk in chunks:
            text += chunk.choices[0].delta.content or ""
    assert text == "One, tw"


def test_a_failure_over_responses_raises_after_the_text_so_far(server):
    events = litellm.responses(input="[late failure]", **failing(server, "openai"))
    text = ""
    with pytest.raises(openai.APIError, match="engine failure"):
        for event in events:
            if event.type == "response.output_text.delta":
                text += event.delta
    assert text == "One, tw"
