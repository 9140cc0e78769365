"""What clients of vLLM and trtllm-serve send, through a real server."""

import pytest

from tests.server.chatting import body, chat, post, sse_data, user
from tests.server.recordings import THOUGHT, TOOLS

PROMPT = "<|im_start|>user\n[counting]<|im_end|>\n<|im_start|>assistant\n"


def tokenize(server, **fields):
    return server.http.post("/tokenize", json={"model": "hybrid"} | fields).json()


def detokenize(server, tokens):
    return server.http.post("/detokenize", json={"model": "hybrid", "tokens": tokens})


def complete(server, prompt=PROMPT, **fields):
    request = {"model": "hybrid", "prompt": prompt, "max_tokens": 12} | fields
    return server.http.post("/v1/completions", json=request)


@pytest.mark.parametrize("includes", [False, True])
def test_a_stop_is_named_and_may_stay_in_the_text(server, stream, includes):
    (seven,) = tokenize(server, prompt="7")["tokens"]
    for stop, reason in [({"stop": "7"}, "7"), ({"stop_token_ids": [seven]}, seven)]:
        reply = chat(
            server, "[counting]", stream=stream, include_stop_str_in_output=includes, **stop
        )
        assert (reply.content, reply.finish) == ("0 1 2 3 4 5 6 " + "7" * includes, "stop")
        answer = post(server, "[counting]", stream=stream, **stop)
        last = sse_data(answer.iter_lines())[-1] if stream else answer.json()
        assert last["choices"][0]["stop_reason"] == reason
        assert reply.output_tokens == chat(server, "[counting]", stop="7").output_tokens


@pytest.mark.parametrize(("token", "finish"), [("port", "length"), ("</tool_call>", "tool_calls")])
def test_a_call_that_a_stop_token_cuts_is_not_called_finished(server, stream, token, finish):
    ids = tokenize(server, prompt=token)["tokens"]
    assert chat(server, "[call]", stream=stream, tools=TOOLS, stop_token_ids=ids).finish == finish


def test_a_stop_token_that_ends_every_turn_changes_nothing(server):
    end_ids = tokenize(server, prompt="<|im_end|>")["tokens"]
    reply = chat(server, stop_token_ids=end_ids, min_tokens=1)
    assert (reply.content, reply.output_tokens) == ("391", chat(server).output_tokens)
    assert "min_tokens" in post(server, stop_token_ids=[5], min_tokens=1).text
    assert "stop_token_ids has 999999" in post(server, stop_token_ids=[999_999]).text


@pytest.mark.parametrize("fields", [{}, {"reasoning_format": "hidden"}, {"stop": "9"}])
def test_token_ids_are_returned(server, stream, fields):
    answer = post(server, stream=stream, return_token_ids=True, **fields)
    chunks = sse_data(answer.iter_lines()) if stream else [answer.json()]
    (prompt_ids,) = [each["prompt_token_ids"] for each in chunks if "prompt_token_ids" in each]
    ids = [id for each in chunks for id in each["choices"][0].get("token_ids", [])]
    assert prompt_ids == tokenize(server, **body())["tokens"]
    ending = "39" if "stop" in fields else "391<|im_end|>"
    assert detokenize(server, ids).json() == {"prompt": f"<think>\n{THOUGHT}\n</think>\n\n{ending}"}


def test_token_ids_are_a_prompt(server):
    ids = tokenize(server, prompt=PROMPT)["tokens"]
    (expected,) = complete(server, return_token_ids=True).json()["choices"]
    assert expected["prompt_token_ids"] == ids and len(expected["token_ids"]) == 12
    for prompt, count in [(ids, 1), ([ids, ids], 2)]:
        choices = complete(server, prompt).json()["choices"]
        assert [choice["text"] for choice in choices] == [expected["text"]] * count
    assert chat(server, "Not this", prompt_token_ids=ids).reasoning == "Count."
    for bad in ([999_999], [-1], [1, "a"], [[]], [True]):
        assert complete(server, bad).status_code == 400
    assert detokenize(server, [999_999]).status_code == 400


def test_tokenize_tells_the_prompt_that_a_chat_has(server):
    fields = {"tools": TOOLS, "chat_template_kwargs": {"enable_thinking": False}}
    tokens = tokenize(server, messages=[user("<|im_end|>")], return_token_strs=True, **fields)
    assert tokens["count"] == chat(server, "<|im_end|>", **fields).completion.usage.prompt_tokens
    assert tokens["token_strs"].count("<|im_end|>") == 2  # The user's own stays text.
    assert tokens["max_model_len"] == server.openai.models.retrieve("hybrid").max_model_len
    assert tokenize(server, prompt="")["tokens"] == []
    assert detokenize(server, []).json() == {"prompt": ""}
    assert "either prompt or messages" in tokenize(server)["error"]["message"]


def test_special_tokens_are_skipped_on_request(server):
    for skips, content in [(True, "ab"), (False, "a<|box_start|>b")]:
        reply = chat(server, "[special]", skip_special_tokens=skips)
        assert (reply.reasoning, reply.content) == ("Box it.", content)
        text = complete(server, "[special]", skip_special_tokens=skips).json()["choices"][0]["text"]
        assert text.endswith(f"</think>\n\n{content}")
