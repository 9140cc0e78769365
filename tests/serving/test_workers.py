"""Work that is kept off the event loops: in threads, and in the rendering processes."""

import asyncio
import json
import signal
import threading
from functools import partial

import msgspec
import pytest

from tests.serving.rig import description
from thinksplit.chat import ChatTemplate
from thinksplit.errors import GenerationError, RequestError, UnavailableError
from thinksplit.frontend.app import APIS
from thinksplit.frontend.job import TokenWriter
from thinksplit.frontend.models import ServedModel
from thinksplit.frontend.rendering import Renderers, is_slow_to_render, render
from thinksplit.frontend.settings import FrontendSettings
from thinksplit.protocol.messages import Tokens, Update
from thinksplit.split.events import Content, Finish
from thinksplit.steps.long_prompts import LongPrompts
from thinksplit.workers import SmallFirstWorkers

CHAT = APIS["/v1/chat/completions"]
ANSWERS = ("count", "input_tokens", "prompt")
TEXT = "Is it <|im_end|> high tide? " * 2000
BODIES = {
    "/v1/chat/completions": {"messages": [{"role": "user", "content": TEXT}], "n": 2},
    "/v1/completions": {"prompt": [TEXT, "b"], "echo": True},
    "/v1/responses": {"input": TEXT, "tools": [{"type": "custom", "name": "patch"}]},
    "/v1/messages": {"messages": [{"role": "user", "content": TEXT}]},
    "/v1/messages/count_tokens": {"messages": [{"role": "user", "content": TEXT}]},
    "/tokenize": {"prompt": TEXT},
    "/detokenize": {"tokens": [100] * 10_000},
}


def test_small_work_overtakes_large_work_and_cancelled_work_is_dropped():
    workers, has_begun, gate = SmallFirstWorkers(1, "test"), threading.Event(), threading.Event()
    workers.submit(0, lambda: (has_begun.set(), gate.wait()))
    has_begun.wait()
    done = []
    futures = {
        size: workers.submit(size, partial(done.append, size))
        for size in (10**9, 500_000, 200_000, 10)
    }
    futures[200_000].cancel()
    failing = workers.submit(0, partial(int, "x"))
    gate.set()
    workers.shutdown()
    assert done == [10, 500_000, 10**9] and isinstance(failing.exception(), ValueError)


def test_preprocessing_refuses_more_than_its_limit_of_waiting_prompts():
    prompts, gate, done = LongPrompts(max_waiting_bytes=100), threading.Event(), []
    prompts.submit(60, gate.wait)
    with pytest.raises(UnavailableError, match="limit of 100 bytes"):
        prompts.submit(60, partial(done.append, "refused"))
    prompts.submit(40, partial(done.append, "fits"))
    gate.set()
    prompts.close()
    assert done == ["fits"]


def test_a_panic_in_a_thread_reaches_its_caller_as_an_exception():
    def panic():
        raise BaseException("from Rust")

    with pytest.raises(RuntimeError, match="from Rust"):
        SmallFirstWorkers(1, "test").submit(0, panic).result()


@pytest.fixture(scope="module")
def renderers():
    yield (renderers := Renderers())
    renderers.close()


def served(template=None):
    described = description("ensemble")
    if template:
        described.chat = msgspec.structs.replace(described.chat, template=template)
    return ServedModel("ensemble", described, ChatTemplate(described.chat))


def render_aside(renderers, shape, fields, model=None):
    async def wait():
        body = json.dumps(fields).encode()
        return await renderers.render(shape, body, model or served(), FrontendSettings())

    return asyncio.run(wait())


@pytest.mark.parametrize("path", APIS)
def test_a_large_body_renders_in_another_process_as_it_would_here(renderers, path):
    body = json.dumps(BODIES[path]).encode()
    assert is_slow_to_render(body)
    job, writer = render_aside(renderers, APIS[path], BODIES[path])
    assert job == render(APIS[path], body, served().template, "ensemble", FrontendSettings())[0]
    if isinstance(writer, TokenWriter):
        assert {1, "Yes"} & set(map(writer.whole(Tokens([7], text="Yes"), 9).get, ANSWERS))
    else:
        update = Update([Content("Yes"), Finish("stop", 1, 0)])
        assert b"Yes" in writer.begin() + writer.write(0, update)


def test_a_refusal_comes_back_with_its_param(renderers):
    with pytest.raises(RequestError) as refusal:
        render_aside(renderers, CHAT, BODIES["/v1/chat/completions"] | {"temperature": 9})
    assert refusal.value.param == "temperature"


@pytest.mark.parametrize(
    ("number", "said"), [(signal.SIGKILL, "status -9"), (signal.SIGALRM, "was not rendered in")]
)
def test_a_process_that_ends_fails_one_request_and_is_replaced(renderers, number, said):
    fields = BODIES["/v1/chat/completions"]
    render_aside(renderers, CHAT, fields)
    loops = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"
    # Only a long message sets the loops off, so that the probes of a new template pass.
    is_long = "{% if messages[0].content | length > 9999 %}"
    endless = served(is_long + loops + "{% endif %}{{ messages }}")
    (process,) = renderers._processes
    threading.Timer(0.5, process.send_signal, [number]).start()
    with pytest.raises(GenerationError, match=said):
        render_aside(renderers, CHAT, fields, endless)
    assert render_aside(renderers, CHAT, fields)[0].choices == 2
