#!/usr/bin/env python3
"""Checks that a live deployment splits its model's output. It needs only the standard library."""

import argparse
import json
import os
import re
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from typing import Any
from urllib.parse import urlsplit

Json = dict[str, Any]

QUESTION = "What is 17 times 23?"
LIST_QUESTION = "List the days of the week, on one line."
TOOL_QUESTION = "What is the weather in Oslo? Use the tool."
LONG_QUESTION = "Count from 1 to 1000, and leave out no number."
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOL = {"name": "get_weather", "description": "The weather in a city", "parameters": CITY}
CUT_TOKENS = 12
CHAT, MESSAGES = "/v1/chat/completions", "/v1/messages"
MARKER = re.compile(
    r"</?think>|\[/?THINK]|<\|?channel\|?>|<\|(?:im_end|eot_id|end|return|message)\|>"
    r"|<｜end▁of▁sentence｜>"
)
CALL_MARKER = re.compile(r'<\|?tool_call|\[TOOL_CALLS]|<｜tool▁call|<function=|"get_weather"')


class Failed(Exception):
    pass


class NotApplicable(Exception):
    """The check could show nothing, either way."""


def require(condition: object, fault: str) -> None:
    if not condition:
        raise Failed(fault)


@dataclass
class Reply:
    reasoning: str = ""
    content: str = ""
    calls: dict[int, tuple[str, str]] = field(default_factory=dict)
    finish: str | None = None
    usage: Json = field(default_factory=dict)

    def take(self, chunk: Json) -> None:
        require("error" not in chunk, f"the stream failed: {chunk.get('error')}")
        self.usage = chunk.get("usage") or self.usage
        for choice in chunk["choices"]:
            said = choice.get("message") or choice["delta"]
            self.reasoning += said.get("reasoning_content") or said.get("reasoning") or ""
            self.content += said.get("content") or ""
            self.finish = choice["finish_reason"] or self.finish
            for place, call in enumerate(said.get("tool_calls") or []):
                index, new = call.get("index", place), call["function"]
                name, arguments = self.calls.get(index, ("", ""))
                self.calls[index] = name + new.get("name", ""), arguments + new.get("arguments", "")

    def take_event(self, event: Json) -> None:
        require("error" not in event, f"the stream failed: {event.get('error')}")
        said = event.get("content_block") or event.get("delta") or {}
        self.reasoning += said.get("thinking", "")
        self.content += said.get("text", "")
        self.finish = said.get("stop_reason") or self.finish
        if said.get("type") == "tool_use":
            arguments = json.dumps(said["input"]) if said["input"] else ""
            self.calls[len(self.calls)] = said["name"], arguments
        if "partial_json" in said:
            name, arguments = self.calls[len(self.calls) - 1]
            self.calls[len(self.calls) - 1] = name, arguments + said["partial_json"]

    def take_message(self, message: Json) -> None:
        for block in message["content"]:
            self.take_event({"content_block": block})
        self.finish = message["stop_reason"]

    def checked(self, *endings: str) -> "Reply":
        for name, text in (("reasoning", self.reasoning), ("content", self.content)):
            require(not MARKER.search(text), f"a marker is in the {name}: {text!r}")
        require(self.finish in endings, f"the finish reason is {self.finish}")
        return self

    @property
    def reasoning_tokens(self) -> int:
        return int(self.usage["completion_tokens_details"]["reasoning_tokens"])


class Client:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self._url = urlsplit(options.url.rstrip("/").removesuffix("/v1"))
        # A proxy with conversation affinity then sends all requests to one replica.
        self._headers = {"content-type": "application/json", "x-conversation-id": uuid.uuid4().hex}
        if options.api_key:
            self._headers["authorization"] = f"Bearer {options.api_key}"

    @contextmanager
    def send(self, path: str, body: Json | None = None) -> Iterator[HTTPConnection]:
        connect = HTTPSConnection if self._url.scheme == "https" else HTTPConnection
        with closing(connect(self._url.netloc, timeout=self.options.timeout)) as connection:
            data = json.dumps(body).encode() if body else None
            connection.request(
                "POST" if body else "GET", self._url.path + path, data, self._headers
            )
            yield connection

    def get(self, path: str) -> str:
        with self.send(path) as connection:
            return accepted(connection).read().decode()

    def body(self, question: str, stream: bool, **fields: object) -> Json:
        return {
            "model": self.options.model,
            "messages": [{"role": "user", "content": question}],
            "temperature": 0,
            "stream": stream,
            "stream_options": {"include_usage": True} if stream else None,
        } | fields

    def chat(self, question: str, stream: bool, *, think: bool, **fields: object) -> Reply:
        """The budget holds with thinking off too, for a model that thinks all the same."""
        budget = self.options.thinking_budget
        limit = self.options.answer_tokens + max(budget, 0)
        fields = {"enable_thinking": think, "thinking_budget": budget, "max_tokens": limit} | fields
        reply, deadline = Reply(), time.monotonic() + self.options.timeout
        with self.send(CHAT, self.body(question, stream, **fields)) as connection:
            response = accepted(connection)
            for chunk in chunks(response, deadline) if stream else [json.load(response)]:
                reply.take(chunk)
        return reply.checked("length", "tool_calls" if reply.calls else "stop")

    def message(self, question: str, stream: bool, tokens: int, **fields: object) -> Reply:
        """The same through Anthropic's API."""
        limit = tokens + max(self.options.thinking_budget, 0)
        body = self.body(question, stream, stream_options=None, max_tokens=limit, **fields)
        reply, deadline = Reply(), time.monotonic() + self.options.timeout
        with self.send(MESSAGES, body) as connection:
            response = connection.getresponse()
            if response.status == 404:
                raise NotApplicable(f"there is no {MESSAGES}, as in NVIDIA's frontend")
            require_accepted(response)
            if stream:
                for event in chunks(response, deadline, last=b"event: message_stop"):
                    reply.take_event(event)
            else:
                reply.take_message(json.load(response))
        return reply.checked("max_tokens", "tool_use" if reply.calls else "end_turn")

    def metric(self, name: str, label: str = "") -> float:
        try:
            series = re.findall(rf"^{name}{{(.*)}} (\S+)$", self.get("/metrics"), re.MULTILINE)
        except Failed as refusal:
            raise NotApplicable(f"/metrics cannot be read: {refusal}") from None
        require(series, f"/metrics lacks {name}")
        return sum(float(value) for labels, value in series if label in labels)


def accepted(connection: HTTPConnection) -> HTTPResponse:
    response = connection.getresponse()
    require_accepted(response)
    return response


def require_accepted(response: HTTPResponse) -> None:
    if response.status != 200:
        refusal = response.read(300).decode(errors="replace")
        if "cannot show tools" in refusal:
            raise NotApplicable("the model's chat template has no tools")
        raise Failed(f"status {response.status}: {refusal}")


def chunks(
    response: HTTPResponse, deadline: float, last: bytes = b"data: [DONE]"
) -> Iterator[Json]:
    for line in response:
        require(time.monotonic() < deadline, "timed out")  # Keep-alives defeat the socket's limit.
        if line.startswith(last):
            return
        if line.startswith(b"data: "):
            yield json.loads(line[6:])
    raise Failed(f"the stream ended without {last.split()[-1].decode()}")


def weather_call(reply: Reply, is_forced: bool) -> str:
    if reply.finish in ("length", "max_tokens"):
        raise NotApplicable("the tokens ran out: raise --call-tokens")
    require(not CALL_MARKER.search(reply.content), f"a call is content: {reply.content!r}")
    if not reply.calls:
        require(not is_forced and reply.content, "there is no call")
        raise NotApplicable(f"the model chose to answer {reply.content!r}")
    name, arguments = reply.calls[0]
    require(name == TOOL["name"] and "city" in json.loads(arguments), f"{name}({arguments})")
    return f"{name}({arguments})"


class Checks:
    """Each returns what it saw, or raises `Failed` or `NotApplicable`."""

    def __init__(self, client: Client) -> None:
        self._client, self._options = client, client.options
        self._replies: dict[str, Reply] = {}

    def _chat(self, question: str, stream: bool, think: bool, **fields: Any) -> Reply:
        """Generating is slow, so a reply serves every check that needs it."""
        key = repr((question, stream, think, fields))
        if key not in self._replies:
            self._replies[key] = self._client.chat(question, stream, think=think, **fields)
        return self._replies[key]

    def _thought(self, stream: bool, **fields: Any) -> Reply:
        if self._options.no_reasoning:
            raise NotApplicable("the model is said not to reason")
        reply = self._chat(QUESTION, stream, True, **fields)
        require(reply.reasoning, f"there is no reasoning; the content is {reply.content!r}")
        return reply

    def thinking_on(self, stream: bool) -> str:
        reply = self._thought(stream)
        require(reply.content, "no answer follows the reasoning")
        counts = f"{reply.reasoning_tokens} of {reply.usage['completion_tokens']} tokens reason"
        require(0 < reply.reasoning_tokens < reply.usage["completion_tokens"], counts)
        return f"{counts}, then {reply.content!r}"

    def thinking_off(self, stream: bool) -> str:
        reply = self._chat(LIST_QUESTION, stream, False)
        if reply.reasoning:
            on = self._chat(LIST_QUESTION, False, True, max_tokens=1)
            is_same = on.usage["prompt_tokens"] == reply.usage["prompt_tokens"]
            require(is_same, f"the prompt changed, but there is reasoning: {reply.reasoning!r}")
            raise NotApplicable("it thinks anyway, and its prompt shows no switch")
        require(reply.content, "there is no answer")
        return repr(reply.content)

    def cut_short(self, stream: bool) -> str:
        reply = self._thought(stream, max_tokens=CUT_TOKENS)
        if reply.content and reply.reasoning_tokens < reply.usage["completion_tokens"]:
            raise NotApplicable(f"the reasoning was over within {CUT_TOKENS} tokens")
        require(not reply.content, f"reasoning spilled into the content: {reply.content!r}")
        require(reply.finish == "length", f"the finish reason is {reply.finish}")
        return f"length, in the reasoning {reply.reasoning!r}"

    def tool_call(self, stream: bool, choice: str = "auto") -> str:
        reply = self._chat(
            TOOL_QUESTION,
            stream,
            False,
            tools=[{"type": "function", "function": TOOL}],
            tool_choice=choice,
            parallel_tool_calls=False,
            max_tokens=self._options.call_tokens + max(self._options.thinking_budget, 0),
        )
        return weather_call(reply, is_forced=choice != "auto")

    def forced_call(self, stream: bool) -> str:
        return self.tool_call(stream, "required")

    def messages_thinking(self, stream: bool) -> str:
        if self._options.no_reasoning:
            raise NotApplicable("the model is said not to reason")
        thinking = {"type": "enabled", "budget_tokens": self._options.thinking_budget}
        reply = self._client.message(
            QUESTION, stream, self._options.answer_tokens, thinking=thinking
        )
        require(reply.reasoning, f"there is no reasoning; the content is {reply.content!r}")
        require(reply.content, "no answer follows the reasoning")
        return f"a thinking block, then {reply.content!r}"

    def messages_call(self, stream: bool) -> str:
        reply = self._client.message(
            TOOL_QUESTION,
            stream,
            self._options.call_tokens,
            thinking={"type": "disabled", "budget_tokens": self._options.thinking_budget},
            tools=[{"name": TOOL["name"], "input_schema": CITY}],
            tool_choice={"type": "any", "disable_parallel_tool_use": True},
        )
        return weather_call(reply, is_forced=True)

    def stop_string(self, stream: bool) -> str:
        """The stop string is taken from what the model said without one."""
        full = self._chat(LIST_QUESTION, stream, False).content
        if len(full) < 8:
            raise NotApplicable(f"the answer {full!r} is too short")
        stop = full[len(full) // 3 :][:4]
        reply, expected = self._chat(LIST_QUESTION, stream, False, stop=stop), full.split(stop)[0]
        seen = f"{reply.content!r} with the stop string {stop!r}"
        require(stop not in reply.content, seen)
        if not (full.startswith(reply.content) or reply.content.startswith(expected)):
            raise NotApplicable("the model's second answer was another")
        require((reply.content, reply.finish) == (expected, "stop"), f"{reply.finish}: {seen}")
        return seen

    def stop_in_reasoning(self, stream: bool) -> str:
        stop = self._thought(stream, max_tokens=CUT_TOKENS).reasoning[1:4]
        reply = self._chat(QUESTION, stream, True, max_tokens=CUT_TOKENS, stop=stop)
        if stop not in reply.reasoning:
            require(reply.finish == "length", f"{stop!r} ended the reasoning")
            raise NotApplicable("the model's second thought was another")
        return f"the reasoning went on past {stop!r}"

    def disconnect(self, stream: bool) -> str:
        client = self._client
        aborted = ("thinksplit_requests_total", 'finish_reason="aborted"')
        aborted_before = client.metric(*aborted)
        body = client.body(LONG_QUESTION, stream, max_tokens=1500, ignore_eos=True)
        with client.send(CHAT, body) as connection:
            if stream:
                with accepted(connection) as response:
                    arriving = chunks(response, time.monotonic() + self._options.timeout)
                    next(arriving), next(arriving)  # The role, and the first text.
            else:
                time.sleep(self._options.leave_after)
        left_at = time.monotonic()
        while client.metric(*aborted) <= aborted_before:
            is_early = time.monotonic() - left_at < self._options.stop_timeout
            require(is_early, "the server counted no aborted request")
            time.sleep(0.1)
        return f"counted as aborted after {time.monotonic() - left_at:.1f} s"

    def stream_equals_whole(self, _: bool) -> str:
        think = not self._options.no_reasoning
        whole, streamed = (self._chat(QUESTION, stream, think) for stream in (False, True))
        texts = [(reply.reasoning, reply.content) for reply in (whole, streamed)]
        if texts[0] != texts[1]:
            again = self._client.chat(QUESTION, False, think=think)
            require((again.reasoning, again.content) != texts[0], f"{texts[0]} but {texts[1]}")
            raise NotApplicable("two whole answers differ too")
        return "the same reasoning and content"


BOTH_WAYS = (
    "thinking_on",
    "cut_short",
    "stop_in_reasoning",
    "thinking_off",
    "stop_string",
    "tool_call",
    "forced_call",
    "messages_thinking",
    "messages_call",
    "disconnect",
)
ROWS = [(name, way) for name in BOTH_WAYS for way in ("whole", "streamed")]
ROWS.append(("stream_equals_whole", "both"))
ERRORS = (OSError, HTTPException, ValueError, LookupError, TypeError, StopIteration)


def outcome(check: Callable[[bool], str], stream: bool) -> tuple[str, str]:
    try:
        return "pass", check(stream)
    except NotApplicable as reason:
        return "n/a", f"not applicable: {reason}"
    except Failed as fault:
        return "FAIL", str(fault)
    except ERRORS as error:
        return "FAIL", repr(error)


def main(argv: list[str] | None = None) -> int:
    options = parser().parse_args(argv)
    client = Client(options)
    try:
        cards = {card["id"]: card for card in json.loads(client.get("/v1/models"))["data"]}
        options.model = options.model or list(cards)[0]  # noqa: RUF015
    except (Failed, *ERRORS) as error:
        print(f"FAIL: {options.url} lists no model: {error}")
        return 1
    print(f"{options.model}, of the family {cards.get(options.model, {}).get('family')}\n")
    print(f"{'check':<21}{'answer':<10}{'result':<7}{'seconds':>7}  seen")
    checks, results = Checks(client), []
    for name, way in ROWS:
        if not options.only or name in options.only:
            started = time.monotonic()
            result, seen = outcome(getattr(checks, name), way == "streamed")
            results.append(result)
            seen = " ".join(seen.splitlines())[: None if result == "FAIL" else 90]
            print(f"{name:<21}{way:<10}{result:<7}{time.monotonic() - started:7.1f}  {seen}")
            sys.stdout.flush()
    passed, failed, moot = map(results.count, ("pass", "FAIL", "n/a"))
    print(f"\n{passed} passed, {failed} failed, {moot} not applicable")
    return int(bool(failed or (options.strict and moot)))


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("url", metavar="URL", help="such as http://127.0.0.1:9000")
    add("--model", help="default: the first that is listed")
    add("--api-key", default=os.environ.get("THINKSPLIT_API_KEY"), help="or THINKSPLIT_API_KEY")
    add("--only", nargs="+", choices=sorted(dict(ROWS)), metavar="CHECK", help="%(choices)s")
    add("--strict", action="store_true", help="a check that is not applicable fails the run")
    add("--no-reasoning", action="store_true", help="the model never thinks")
    for flag, default, meaning in (
        ("--timeout", 600.0, "seconds for one request"),
        ("--stop-timeout", 30.0, "seconds for the server to notice a disconnect"),
        ("--leave-after", 1.0, "seconds before a whole answer is abandoned"),
        ("--thinking-budget", 24, "tokens of reasoning; -1 lets the model end it"),
        ("--answer-tokens", 24, "tokens beyond that budget"),
        ("--call-tokens", 96, "the same for a tool call"),
    ):
        add(flag, type=type(default), default=default, metavar="N", help=f"{meaning} ({default:g})")
    return parser


if __name__ == "__main__":
    sys.exit(main())
