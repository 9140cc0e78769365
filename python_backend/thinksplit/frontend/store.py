"""Bytes that all workers of a frontend share for a while. They are only ever in memory.

The first worker holds them. The others reach it through a socket that has no file, with a secret
that they were started with.
"""

import secrets
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from multiprocessing.managers import BaseManager
from typing import Any, NamedTuple

_BYTES_OF_AN_ENTRY = 256
"""What Python takes for an entry, beside its value."""


class Store:
    """What has gone unused for longest leaves first. Safe to share between threads."""

    def __init__(
        self, max_bytes: int, max_seconds: float, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._max_bytes, self._max_seconds, self._clock = max_bytes, max_seconds, clock
        self._entries: OrderedDict[bytes, tuple[bytes, float]] = OrderedDict()
        """Each value with the time of its last use."""
        self._bytes = 0
        self._lock = threading.Lock()

    def put(self, values: Mapping[bytes, bytes]) -> None:
        """Values that could never fit together are left out, and push nothing else out."""
        if sum(map(_size, values.values())) <= self._max_bytes:
            with self._lock:
                for key, value in values.items():
                    self._use(key, value)
            self.drop_excess()

    def get(self, keys: Iterable[bytes]) -> list[bytes | None]:
        self.drop_excess()
        values: list[bytes | None] = []
        with self._lock:
            for key in keys:
                values.append(value := self._entries[key][0] if key in self._entries else None)
                if value is not None:
                    self._use(key, value)
        return values

    def drop_excess(self) -> None:
        """Its owner calls this all the time, so that text also leaves a server that is idle."""
        oldest = self._clock() - self._max_seconds
        with self._lock:
            while self._entries:
                value, used_at = next(iter(self._entries.values()))
                if self._bytes <= self._max_bytes and used_at > oldest:
                    return
                self._entries.popitem(last=False)
                self._bytes -= _size(value)

    def _use(self, key: bytes, value: bytes) -> None:
        if self._entries.pop(key, None) is None:  # A key always has the same value.
            self._bytes += _size(value)
        self._entries[key] = value, self._clock()


def _size(value: bytes) -> int:
    return len(value) + _BYTES_OF_AN_ENTRY


class StoreAddress(NamedTuple):
    socket: str
    secret: bytes

    def connect(self) -> Store:
        """A proxy, whose calls block."""
        manager: Any = _manager(self, None)
        manager.connect()
        store: Store = manager.store()
        return store


def share(store: Store) -> tuple[StoreAddress, threading.Thread]:
    """Where other processes find it, and the thread that answers them once it is started."""
    address = StoreAddress(f"\0thinksplit-{secrets.token_hex(16)}", secrets.token_bytes(32))
    server = _manager(address, lambda: store).get_server()
    return address, threading.Thread(target=server.serve_forever, name="store", daemon=True)


def _manager(address: StoreAddress, find_store: Callable[[], Store] | None) -> BaseManager:
    class Manager(BaseManager):
        pass

    Manager.register("store", find_store, exposed=("put", "get"))
    return Manager(address.socket, address.secret)
