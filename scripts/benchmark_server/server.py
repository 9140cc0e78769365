"""A running server as the measures see it: a port, and processes that use CPU time."""

import ipaddress
from collections import defaultdict
from dataclasses import dataclass

import psutil

from load_tests.memory import process_role
from load_tests.replay_server import SERVED_NAME, ReplayServer

OURS = "thinksplit"


@dataclass(frozen=True)
class Server:
    name: str
    port: int
    model_name: str
    roles: dict[psutil.Process, str]

    def cpu_seconds(self) -> dict[str, float]:
        """User and system time so far, by role."""
        seconds: dict[str, float] = defaultdict(float)
        for process, role in self.roles.items():
            seconds[role] += cpu_seconds_of(process)
        return seconds

    def cpu_seconds_since(self, before: dict[str, float]) -> dict[str, float]:
        return {role: seconds - before[role] for role, seconds in self.cpu_seconds().items()}

    def check_loopback(self) -> None:
        """Some peers listen on every address by default, and none of them asks for a key."""
        for process in self.roles:
            for each in process.net_connections():
                is_listening = each.laddr and not each.raddr
                if is_listening and not _is_loopback(each.laddr[0]):
                    raise SystemExit(f"{self.name} listens beyond loopback, on {each.laddr}")


def describe_ours(replay: ReplayServer) -> Server:
    processes = process_tree(replay.process.pid)
    roles = {process: process_role(process.cmdline()) for process in processes}
    return Server(OURS, replay.port, SERVED_NAME, roles)


def cpu_seconds_of(process: psutil.Process) -> float:
    times = process.cpu_times()
    return times.user + times.system


def process_tree(pid: int) -> list[psutil.Process]:
    root = psutil.Process(pid)
    return [root, *root.children(recursive=True)]


def _is_loopback(host: str) -> bool:
    # gRPC listens on an IPv4 address through an IPv6 socket.
    return ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback
