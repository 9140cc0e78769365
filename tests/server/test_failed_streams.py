"""A stream that fails raises in each real client, after the text so far."""

import asyncio

import agents
import openai
import pytest

from tests.server.chatting import user

agents.set_tracing_disabled(True)  # It would upload each run to OpenAI.

ASK = {"model": "hybrid", "input": "[late failure]"}
SO_FAR = {"response.reasoning_text.delta": "Count.", "response.output_text.delta": "One, tw"}


def before_failure(stream):
    seen = []
    with pytest.raises(openai.APIError, match="engine failure") as failure:
        for each in stream:
            seen.append(each)
    assert failure.value.code == "generation_failed"
    return seen


def texts(events):
    return {kind: "".join(each.delta for each in events if each.type == kind) for kind in SO_FAR}


def test_the_plain_responses_stream(server):
    events = before_failure(server.openai.responses.create(**ASK, stream=True))
    assert texts(events) == SO_FAR
    assert (events[-1].item.status, events[-1].item.content[0].text) == ("incomplete", "One, tw")


def test_the_responses_stream_helper(server):
    with server.openai.responses.stream(**ASK) as stream:
        assert texts(before_failure(stream)) == SO_FAR


def test_the_agents_sdk(server):
    events = []

    async def main():
        async with openai.AsyncOpenAI(base_url=f"{server.url}/v1", api_key="none") as client:
            agent = agents.Agent(name="a", model=agents.OpenAIResponsesModel("hybrid", client))
            async for event in agents.Runner.run_streamed(agent, ASK["input"]).stream_events():
                if event.type == "raw_response_event":
                    events.append(event.data)

    with pytest.raises(openai.APIError, match="engine failure"):
        asyncio.run(main())
    assert texts(events) == SO_FAR


def test_reasoning_that_is_not_streamed_is_delivered(server):
    stream = server.openai.chat.completions.create(
        model="hybrid",
        messages=[user("[failure]")],
        stream=True,
        extra_body={"stream_reasoning": False},
    )
    _, chunk = before_failure(stream)
    assert chunk.choices[0].delta.reasoning_content == "Half a thou"
