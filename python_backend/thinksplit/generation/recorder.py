"""`--record`: each generation becomes a line of a replay file. No stream ever waits for that."""

import logging
import os
import queue
import stat
import threading
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from thinksplit.engines.replay.recordings import RecordedRequest, Recording
from thinksplit.errors import SetupError
from thinksplit.protocol.errors import Failure
from thinksplit.protocol.messages import SplitContext
from thinksplit.protocol.sampling import Given
from thinksplit.split.scanner import Ending

log = logging.getLogger("thinksplit")

MAX_WAITING_TOKENS = 4_000_000
"""Of generations that wait for the disk. That is about 150 MB of Python's integers."""
_OWNER_ONLY = 0o600
_TOKENS_OF_AN_ENTRY = 100
"""What a waiting generation takes beside its tokens."""


class RecordFile:
    """A full file becomes FILE.1, in place of the last, so that the newest lines are kept."""

    def __init__(self, path: str, max_bytes: int) -> None:
        self._name = path
        # Triton's Python takes file names to be ASCII, but passes on bytes that are escaped so.
        self._path = Path(os.fsdecode(path.encode(errors="surrogateescape"))).resolve()
        self._max_bytes = max_bytes

    def check(self) -> None:
        try:
            os.close(self._open())
        except OSError as error:
            raise SetupError(f"--record {self._name}: {error.strerror or error}") from None

    def append(self, line: bytes) -> None:
        """If this raises, the file holds none of the line."""
        if len(line) >= self._max_bytes:
            raise OSError(f"a line of {len(line)} bytes is over --record-bytes")
        with suppress(FileNotFoundError):
            if self._path.stat().st_size + len(line) >= self._max_bytes:
                self._path.replace(f"{self._path}.1")
        # It is opened for each line, so that an operator can move or remove it at any time.
        with os.fdopen(self._open(), "r+b", buffering=0) as file:
            size = file.seek(0, os.SEEK_END)
            if size and os.pread(file.fileno(), 1, size - 1) != b"\n":
                line = b"\n" + line
            try:
                while line:
                    line = line[file.write(line) :]
            except OSError:
                file.truncate(size)
                raise

    def _open(self) -> int:
        descriptor = os.open(self._path, os.O_RDWR | os.O_APPEND | os.O_CREAT, _OWNER_ONLY)
        try:
            if not stat.S_ISREG(os.fstat(descriptor).st_mode):
                raise OSError("it is not a regular file")
            os.fchmod(descriptor, _OWNER_ONLY)
        except OSError:
            os.close(descriptor)
            raise
        return descriptor


class Generated(NamedTuple):
    split: SplitContext
    sampling: Given
    choice: int
    prompt_ids: list[int]
    token_ids: list[int]

    @property
    def size(self) -> int:
        return len(self.prompt_ids) + len(self.token_ids) + _TOKENS_OF_AN_ENTRY


class Recorder:
    def __init__(self, file: RecordFile, decode: Callable[[list[int]], str]) -> None:
        """`decode` runs on the recorder's thread, and should release the GIL."""
        self._file = file
        self._decode = decode
        self._waiting: queue.SimpleQueue[tuple[Generated, Ending | Failure] | None]
        self._waiting = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._waiting_tokens = 0
        self._lost = 0
        self._thread = threading.Thread(target=self._keep_writing, name="recorder", daemon=True)
        self._thread.start()

    def record(self, generated: Generated, outcome: Ending | Failure) -> None:
        if isinstance(outcome, Failure) and not generated.token_ids:
            return  # It was refused, or given up while it waited.
        with self._lock:
            if has_room := self._waiting_tokens <= MAX_WAITING_TOKENS:
                self._waiting_tokens += generated.size
        if has_room:
            self._waiting.put((generated, outcome))
        else:
            self._note_loss("the disk does not keep up")

    def close(self) -> None:
        self._waiting.put(None)
        self._thread.join(timeout=5)

    def _keep_writing(self) -> None:
        for generated, outcome in iter(self._waiting.get, None):
            try:
                self._file.append(self._recording(generated, outcome).as_line())
            except Exception as error:
                self._note_loss(str(error))
            else:
                self._note_success()
            with self._lock:
                self._waiting_tokens -= generated.size

    def _recording(self, generated: Generated, outcome: Ending | Failure) -> Recording:
        split = generated.split
        request = RecordedRequest(
            id=split.request_id,
            response_id=split.response_id,
            choice=generated.choice,
            time=datetime.now().astimezone().isoformat(timespec="seconds"),
            model=split.served_name,
            prompt_tail=split.prompt_tail,
            prompt_tokens=split.input_tokens,
            options=msgspec.to_builtins(split.options),
            token_options=split.token_options,
            # A salt is a tenant's secret, and changes no token.
            sampling={k: v for k, v in generated.sampling.items() if k != "cache_salt"},
            failure=outcome.message if isinstance(outcome, Failure) else "",
        )
        return Recording(
            recorded_request=request,
            token_ids=generated.token_ids,
            text=self._decode(generated.token_ids),
            finish_reason=_finish_reason(outcome),
            prompt=self._decode(generated.prompt_ids),
        )

    def _note_loss(self, cause: str) -> None:
        with self._lock:
            self._lost += 1
            is_first = self._lost == 1
        if is_first:
            log.warning("generations are served but not recorded: %s", cause)

    def _note_success(self) -> None:
        with self._lock:
            lost, self._lost = self._lost, 0
        if lost:
            log.warning("generations are recorded again, after %d were not", lost)


def _finish_reason(outcome: Ending | Failure) -> Literal["stop", "length", "error"]:
    """One that was stopped, by its client or for a stop string, is cut off as by a limit."""
    if isinstance(outcome, Failure):
        return "length" if outcome.kind == "stopped" else "error"
    return outcome
