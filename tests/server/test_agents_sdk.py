import asyncio

import agents
import openai
import pydantic
import pytest

agents.set_tracing_disabled(True)  # It would upload each run to OpenAI.


class Port(pydantic.BaseModel):
    port: str


@agents.function_tool
def tide_times(port: str) -> str:
    """High tides at a port."""
    return f"High water at {port}: 06:10"


def run(server, prompt, stream, api=agents.OpenAIResponsesModel, **options):
    async def main():
        async with openai.AsyncOpenAI(base_url=f"{server.url}/v1", api_key="none") as client:
            agent = agents.Agent(
                name="harbour", instructions="Be brief.", model=api("hybrid", client), **options
            )
            if not stream:
                return await agents.Runner.run(agent, prompt, max_turns=2)
            result = agents.Runner.run_streamed(agent, prompt, max_turns=2)
            async for _ in result.stream_events():
                pass
            return result

    return asyncio.run(main())


def test_a_tool_loop_hands_the_reasoning_back(server, stream):
    result = run(server, "[call]", stream, tools=[tide_times])
    assert result.final_output == "At 06:10."
    first, call, output, second, _ = result.new_items
    thoughts = [item.raw_item.content[0].text for item in (first, second)]
    assert thoughts == ["Ask the table.", "It says 06:10."]
    assert (call.raw_item.name, output.output) == ("tide_times", "High water at Oban: 06:10")
    usage = result.context_wrapper.usage
    assert 0 < usage.output_tokens_details.reasoning_tokens < usage.output_tokens


def test_a_tool_loop_over_chat_completions(server, stream):
    """There it keeps `reasoning_content` to itself, unless the model is called deepseek."""
    result = run(server, "[call]", stream, agents.OpenAIChatCompletionsModel, tools=[tide_times])
    assert result.new_items[0].raw_item.summary[0].text == "Ask the table."
    assert result.final_output == "Oban has 06:10."


def test_a_tool_in_a_namespace(server, stream):
    tools = agents.tool_namespace(name="harbour", description="A port", tools=[tide_times])
    assert run(server, "[harbour]", stream, tools=tools).final_output == "High at 06:10."


def test_an_output_type(server, stream):
    assert run(server, "[json]", stream, output_type=Port).final_output == Port(port="Oban")


def test_a_failure_in_mid_stream_raises(server):
    with pytest.raises(openai.APIError, match="engine failure"):
        run(server, "[failure]", stream=True)
