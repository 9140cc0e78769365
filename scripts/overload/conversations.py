"""Long conversations of a coding agent, as requests that share no more than their tools."""

import json
import random
from itertools import count

from tokenizers import Tokenizer

from load_tests.traffic import Json
from scripts.benchmark_server.wire import post_chat
from scripts.benchmark_server.workload import SHORT_TOKENS

_FRAME_TOKENS = 36
"""About what Qwen3's template puts around a call and its result."""
_NOUNS = "order cache route ticket ledger buffer session invoice parcel sensor window batch".split()  # noqa: SIM905
_CODE = (
    "template <typename T> std::vector<std::pair<int, T>> {a}_{b}(const Map<T>& {c});",
    "  for (size_t i = 0; i < {a}.size() && {b}[i] >= {n}; ++i) out << {c}->at(i) << '\\n';",
    '  return <div className="{a}-{n}"><span>{{{b}.title}}</span><a href="/{c}">More</a></div>;',
    "fn {a}_{b}<'a>(items: &'a [Option<Box<Node>>]) -> Result<Vec<u{n}>, Error> {{ {c}(items) }}",
    "    if 0 <= {a}_count < {n} and {b}.size > limit:  # Each {c} is checked only once.",
    "<dependency><groupId>org.{a}</groupId><artifactId>{b}-{c}-{n}</artifactId></dependency>",
)
_TOOLS = {
    "read_file": "Returns the lines of a file, with their numbers.",
    "search": "Returns the lines below a path that mention a symbol.",
    "show_diff": "Returns what has changed in a file since the last commit.",
    "run_linter": "Returns the lines of a file that break a rule.",
}


def conversation_requests(tokenizer: Tokenizer, number: int, tokens: int) -> list[bytes]:
    """All have the same shape and differ in their words, so counting the first sizes them all."""
    rounds = _count_rounds(tokenizer, tokens)
    return [_request(seed, rounds) for seed in range(number)]


def _count_rounds(tokenizer: Tokenizer, tokens: int) -> int:
    rng = random.Random(0)
    tokens -= len(tokenizer.encode(json.dumps(_tools())))
    for index in count():
        if tokens <= 0:
            break
        tokens -= _FRAME_TOKENS
        for message in _round(rng, index):
            calls = [call["function"]["arguments"] for call in message.get("tool_calls", [])]
            tokens -= len(tokenizer.encode("".join([message["content"], *calls])))
    return index


def _request(seed: int, rounds: int) -> bytes:
    rng = random.Random(seed)
    messages = [{"role": "system", "content": f"You are a coding agent in repository {seed}."}]
    for index in range(rounds):
        messages += _round(rng, index)
    fields = {"max_tokens": SHORT_TOKENS, "stream": True, "stream_options": {"include_usage": True}}
    return post_chat(json.dumps({"messages": messages, "tools": _tools(), **fields}).encode())


def _round(rng: random.Random, index: int) -> list[Json]:
    """A call and its result, now and then after a word from the user."""
    subject, other = rng.sample(_NOUNS, 2)
    call_id = f"call_{rng.getrandbits(64):016x}"
    arguments = json.dumps({"path": f"src/{subject}/{other}_{index}", "symbol": other})
    function = {"name": rng.choice(list(_TOOLS)), "arguments": arguments}
    lines = (f"{line + 1}\t{_code(rng, line)}" for line in range(6 + index * 7 % 36))
    messages: list[Json] = [
        {"role": "user", "content": f"The {subject} tests fail since the {other} changed. Why?"},
        {
            "role": "assistant",
            "content": f"I will look at how the {subject} uses each {other}.",
            "tool_calls": [{"id": call_id, "type": "function", "function": function}],
        },
        {"role": "tool", "tool_call_id": call_id, "content": "\n".join(lines)},
    ]
    return messages if index % 10 == 0 else messages[1:]


def _code(rng: random.Random, line: int) -> str:
    a, b, c = rng.sample(_NOUNS, 3)
    return _CODE[line % len(_CODE)].format(a=a, b=b, c=c, n=rng.randrange(10, 100))


def _tools() -> list[Json]:
    properties = {"path": {"type": "string"}, "symbol": {"type": "string"}}
    parameters = {"type": "object", "properties": properties, "required": ["path"]}
    return [
        {
            "type": "function",
            "function": {"name": name, "description": text, "parameters": parameters},
        }
        for name, text in _TOOLS.items()
    ]
