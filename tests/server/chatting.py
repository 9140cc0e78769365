"""Chat completions through the `openai` client, with streams added up by its own accumulator."""

import json
from types import SimpleNamespace

from openai.lib.streaming.chat import ChatCompletionStreamState


def user(text):
    return {"role": "user", "content": text}


def chat(server, prompt="What is 17 * 23?", *, model="hybrid", stream=False, **fields):
    messages = [user(prompt)] if isinstance(prompt, str) else prompt
    if stream:
        fields["stream_options"] = {"include_usage": True}
    completion = server.openai.chat.completions.create(
        model=model, messages=messages, stream=stream, extra_body=fields
    )
    if stream:
        state = ChatCompletionStreamState()
        for chunk in completion:
            state.handle_chunk(chunk)
        completion = state.current_completion_snapshot
    choice = completion.choices[0]
    return SimpleNamespace(
        completion=completion,
        message=choice.message,
        reasoning=getattr(choice.message, "reasoning_content", None) or "",
        content=choice.message.content,
        calls=[(c.function.name, c.function.arguments) for c in choice.message.tool_calls or []],
        finish=choice.finish_reason,
        output_tokens=completion.usage.completion_tokens,
        reasoning_tokens=completion.usage.completion_tokens_details.reasoning_tokens,
    )


def body(prompt="What is 17 * 23?", **fields):
    return {"model": "hybrid", "messages": [user(prompt)]} | fields


def post(server, prompt="What is 17 * 23?", **fields):
    return server.http.post("/v1/chat/completions", json=body(prompt, **fields))


def open_stream(server, prompt, **fields):
    request = body(prompt, stream=True, **fields)
    return server.http.stream("POST", "/v1/chat/completions", json=request)


def sse_data(lines):
    data = [line.removeprefix("data: ") for line in lines if line.startswith("data: ")]
    return [json.loads(each) for each in data if each != "[DONE]"]


def ending(response):
    last = sse_data(response.iter_lines())[-1]
    return last["error"]["message"] if "error" in last else last["choices"][0]["finish_reason"]
