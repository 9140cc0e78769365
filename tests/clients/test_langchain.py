import operator
from functools import reduce

import openai
import pydantic
import pytest
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langchain_deepseek import ChatDeepSeek
from langchain_openai import ChatOpenAI


@tool
def tide_times(port: str) -> str:
    """High tides at a port."""
    return f"High water at {port}: 06:10"


class Port(pydantic.BaseModel):
    port: str


def connect(server, client=ChatOpenAI, **options):
    address = {"api_base" if client is ChatDeepSeek else "base_url": f"{server.url}/v1"}
    return client(
        model="hybrid", api_key="none", stream_usage=True, max_retries=0, **address, **options
    )


def tool_loop(model, stream):
    def ask(messages):
        bound = model.bind_tools([tide_times])
        return reduce(operator.add, bound.stream(messages)) if stream else bound.invoke(messages)

    question = HumanMessage("[call]")
    turn = ask([question])
    (call,) = turn.tool_calls
    assert (call["name"], call["args"], turn.text) == ("tide_times", {"port": "Oban"}, "")
    usage = turn.usage_metadata
    assert 0 < usage["output_token_details"]["reasoning"] < usage["output_tokens"]
    return turn, ask([question, turn, tide_times.invoke(call)])


def test_a_tool_loop_works_though_chat_openai_drops_the_reasoning(server, stream):
    _, answer = tool_loop(connect(server), stream)
    assert answer.text == "Oban has 06:10."


def test_chat_deepseek_reads_the_reasoning(server, stream):
    turn, answer = tool_loop(connect(server, ChatDeepSeek), stream)
    assert turn.additional_kwargs["reasoning_content"] == "Ask the table."
    assert answer.text == "Oban has 06:10."


def test_the_responses_api_hands_the_reasoning_back(server, stream):
    options = {"store": False, "include": ["reasoning.encrypted_content"]}
    _, answer = tool_loop(connect(server, use_responses_api=True, **options), stream)
    assert answer.text == "At 06:10."


def test_the_responses_api_without_encrypted_content(server, stream):
    """LangChain reads no `reasoning_text` events, so a stream leaves it nothing to hand back."""
    _, answer = tool_loop(connect(server, use_responses_api=True), stream)
    assert answer.text == ("Oban has 06:10." if stream else "At 06:10.")


@pytest.mark.parametrize("use_responses_api", [False, True])
def test_structured_output_follows_the_reasoning(server, use_responses_api):
    model = connect(server, use_responses_api=use_responses_api).with_structured_output(Port)
    assert model.invoke("[json]") == Port(port="Oban")


@pytest.mark.parametrize("use_responses_api", [False, True])
def test_a_failure_raises_after_the_text_so_far(server, use_responses_api):
    text = ""
    with pytest.raises(openai.APIError, match="engine failure"):
        for chunk in connect(server, use_responses_api=use_responses_api).stream("[late failure]"):
            text += chunk.text
    assert text == "One, tw"
