"""From a request's body to its job. A large body is parsed and rendered in another process.

A thread would not do: it holds the GIL, for which the event loop would wait after each write.
"""

import asyncio
import logging
import os
import pickle
import signal
import subprocess
import sys
from contextlib import suppress
from functools import lru_cache, partial

import msgspec

from thinksplit.chat import ChatFormat, ChatTemplate
from thinksplit.errors import GenerationError, UnavailableError
from thinksplit.frontend.apis.common import ApiRequest
from thinksplit.frontend.body import parse_body
from thinksplit.frontend.job import Job, TokenWriter, Writer
from thinksplit.frontend.models import ServedModel
from thinksplit.frontend.settings import FrontendSettings
from thinksplit.protocol.errors import EXPECTED_ERRORS, Failure
from thinksplit.system import log_to_terminal, python_command
from thinksplit.workers import SmallFirstWorkers

log = logging.getLogger("thinksplit")

RENDER_SECONDS = 120
_LARGE_BODY_BYTES = 2**15
_MANY_OBJECTS = 64
"""Some templates take seconds for a thousand short messages."""
_PROCESSES_FOR_LARGE = 2
"""With a second one, a body that takes seconds does not hold all the others up."""

Rendered = tuple[Job, Writer | TokenWriter]


def is_slow_to_render(body: bytes) -> bool:
    return len(body) > _LARGE_BODY_BYTES or body.count(b"{") > _MANY_OBJECTS


def render(
    shape: type[ApiRequest],
    body: bytes,
    template: ChatTemplate,
    served_name: str,
    settings: FrontendSettings,
) -> Rendered:
    asked = parse_body(body, shape, settings)
    return asked.job(template, settings), asked.writer(asked.model or served_name, settings)


class Renderers:
    """The processes start when they are first needed, and end with their standard input."""

    def __init__(self) -> None:
        self._for_large = SmallFirstWorkers(_PROCESSES_FOR_LARGE, "rendering")
        self._for_small = SmallFirstWorkers(1, "rendering-small")
        self._processes: set[subprocess.Popen[bytes]] = set()
        self._idle: list[subprocess.Popen[bytes]] = []
        self._is_closed = False

    def render(
        self, shape: type[ApiRequest], body: bytes, model: ServedModel, settings: FrontendSettings
    ) -> asyncio.Future[Rendered]:
        """Cancelling the future drops a body that still waits."""
        chat = msgspec.msgpack.encode(model.description.chat)
        order = (shape, body, chat, model.description.name, settings)
        threads = self._for_large if len(body) > _LARGE_BODY_BYTES else self._for_small
        return asyncio.wrap_future(threads.submit(len(body), partial(self._ask, order)))

    def close(self) -> None:
        """Bodies that wait or are being rendered get an error."""
        self._is_closed = True
        for process in list(self._processes):
            process.kill()

    def _ask(self, order: object) -> Rendered:
        if self._is_closed:
            raise UnavailableError("the server is shutting down")
        process = self._take_process()
        assert process.stdin is not None and process.stdout is not None
        try:
            pickle.dump(order, process.stdin)
            process.stdin.flush()
            answer: Rendered | Failure = pickle.load(process.stdout)
        except Exception as error:
            raise self._give_up(process, error) from None
        self._idle.append(process)
        if isinstance(answer, Failure):
            raise answer.exception()
        return answer

    def _take_process(self) -> subprocess.Popen[bytes]:
        with suppress(IndexError):
            while (process := self._idle.pop()).poll() is not None:
                log.warning("an idle rendering process had ended, with status %d", process.poll())
                self._discard(process)
            return process
        try:
            pipe = subprocess.PIPE
            process = subprocess.Popen(python_command(__name__), stdin=pipe, stdout=pipe)
        except OSError as error:
            log.error("a rendering process could not be started: %s", error)
            raise UnavailableError(f"the prompt cannot be rendered now: {error}") from None
        self._processes.add(process)
        return process

    def _give_up(self, process: subprocess.Popen[bytes], error: Exception) -> Exception:
        with suppress(subprocess.TimeoutExpired):
            process.wait(1)
        self._discard(process)
        if self._is_closed:
            return UnavailableError("the server is shutting down")
        if process.returncode == -signal.SIGALRM:
            message = f"the prompt was not rendered in {RENDER_SECONDS} seconds"
        else:
            message = f"the process that renders the prompt ended with status {process.returncode}"
        log.error("%s (%r)", message, error)
        return GenerationError(message)

    def _discard(self, process: subprocess.Popen[bytes]) -> None:
        self._processes.discard(process)
        process.kill()
        with suppress(OSError), process:  # Leaving the block closes its pipes and collects it.
            pass


def work() -> None:
    """The whole life of a rendering process."""
    # Ctrl-C and a service manager's SIGTERM reach every process, and the frontend ends this one.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    os.nice(10)
    log_to_terminal()
    with suppress(EOFError, pickle.UnpicklingError, BrokenPipeError):
        while True:
            _answer_next()


def _answer_next() -> None:
    shape, body, chat, served_name, settings = pickle.load(sys.stdin.buffer)
    signal.alarm(RENDER_SECONDS)
    try:
        answer = pickle.dumps(render(shape, body, _compiled(chat), served_name, settings))
    except EXPECTED_ERRORS as error:
        answer = pickle.dumps(Failure.of(error))
    except Exception as error:
        log.exception("a prompt could not be rendered")
        answer = pickle.dumps(
            Failure("generation_failed", f"internal error: {type(error).__name__}")
        )
    signal.alarm(0)
    sys.stdout.buffer.write(answer)
    sys.stdout.buffer.flush()


@lru_cache(maxsize=32)
def _compiled(chat: bytes) -> ChatTemplate:
    return ChatTemplate(msgspec.msgpack.decode(chat, type=ChatFormat))
