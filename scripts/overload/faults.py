"""The case of an exception at each send, metric and loop in turn."""

import asyncio
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from load_tests.replay_server import ReplayServer
from scripts.benchmark_server.replies import Answer
from scripts.overload.checks import Check, counted
from scripts.overload.fault_traffic import PATIENCE_SECONDS, Outcome, Traffic
from scripts.overload.fault_verdicts import Trial, judge_trials
from scripts.overload.injection import MESSAGE, SENDS, Sites
from scripts.overload.probes import ask, page
from scripts.overload.recording import model_folder, record
from scripts.overload.stage import Options, run_timed
from thinksplit.errors import UnavailableError
from thinksplit.frontend.channel import UPDATES_PER_REQUEST
from thinksplit.frontend.triton_client import TritonClient

_ROOT = Path(__file__).parents[2]
_RATE = 250
_TOKENS = 1.5 * UPDATES_PER_REQUEST
"""So that a channel's reader is relieved in each round of traffic."""
_IDLE_SECONDS = 3
"""Some sends happen only when a channel closes, which it does after this long at most."""
_MOST_ROUNDS = 5
_HEALTH_INTERVAL = 0.1
_UNREADY = ("with status 503", "without a connection")
# With these, a round also reaches the pacer's line, the keep-alives and the engine's watchdog.
_MODEL_FLAGS = ("--max-message-rate=100", "--stall-timeout=5")
_SERVE_FLAGS = ("--keep-alive-interval=0.5", "--disable-auto-complete-config")


class _FaultyServer(ReplayServer):
    sites: Sites

    def _command(self, folder: Path, model: list[str]) -> list[str]:
        def hooks(process: str) -> str:
            return (
                f"import sys; sys.path.append({str(_ROOT)!r})\n"
                f"from {__package__}.injection import install\n"
                f"install({str(folder)!r}, {process!r})\n"
            )

        self.sites, models = Sites(folder), folder / "models"
        init = [sys.executable, "-m", "thinksplit", "init", *model, models, *_MODEL_FLAGS]
        subprocess.run(init, check=True, capture_output=True)
        for step in SENDS.keys() - {"frontend"}:
            with (models / step / "1" / "model.py").open("a") as file:
                file.write(hooks(step))
        program = hooks("frontend") + "from thinksplit.cli import main; sys.exit(main())"
        return [sys.executable, "-c", program, "serve", f"--model-repository={models}"]


def faults(options: Options) -> Iterator[Check]:
    token_ids, whole = record(_TOKENS / _RATE, _RATE)
    flags = ["--tritonserver-log-verbose-level=0", *_SERVE_FLAGS]
    new_server = partial(_FaultyServer, model_folder(), [{"token_ids": token_ids}], _RATE, flags)
    trials: list[Trial] = []
    with ExitStack() as stack:
        server = stack.enter_context(new_server())
        sites, outcomes = run_timed(_find_sites, server, whole)
        is_right = set(outcomes) == {"right"}
        yield Check("requests without a fault", counted(outcomes), "all right", is_right)
        if not is_right:
            return
        for site in (each for each in sites if options.site in each):
            trials.append(trial := run_timed(_try_site, server, whole, site))
            print(f"  {site}: {trial.summary}", file=sys.stderr, flush=True)
            if trial.turned_unready or trial.fault:
                server.process.kill()  # It may hold a request that would hold up its shutdown.
                stack.close()
                server = stack.enter_context(new_server())
    yield from judge_trials(sites, trials)


async def _find_sites(server: _FaultyServer, whole: Answer) -> tuple[list[str], Counter[Outcome]]:
    server.sites.take_passed()  # Those of the start, where a fault fails the start.
    triton = TritonClient(server.grpc_url)
    outcomes = await Traffic(server.port, triton, whole).run()
    await asyncio.sleep(_IDLE_SECONDS)
    await triton.close()
    return server.sites.take_passed(), outcomes


async def _try_site(server: _FaultyServer, whole: Answer, site: str) -> Trial:
    sites, log_start = server.sites, len(server.log)
    triton = TritonClient(server.grpc_url)
    traffic = Traffic(server.port, triton, whole)
    unready = asyncio.create_task(_wait_until_unready(server, log_start))

    outcomes = await traffic.run(partial(sites.arm, site))
    for _ in range(_MOST_ROUNDS - 1):
        if sites.is_armed(site):
            await asyncio.sleep(_IDLE_SECONDS)
        if sites.is_armed(site):
            outcomes += await traffic.run()
    has_struck = not sites.disarm(site)
    # A fault that a loop did not survive may show only in later requests.
    if not unready.done():
        outcomes += await traffic.run()

    if not unready.done() and not await _are_steps_ready(triton):
        await asyncio.wait([unready], timeout=PATIENCE_SECONDS)  # The frontend has yet to notice.
    turned_unready = unready.done()
    unready.cancel()
    await triton.close()
    return Trial(site, has_struck, outcomes, turned_unready, MESSAGE in server.log[log_start:])


async def _are_steps_ready(triton: TritonClient) -> bool:
    with suppress(UnavailableError, asyncio.TimeoutError):
        return bool(await asyncio.wait_for(triton.check_health("ensemble"), PATIENCE_SECONDS))
    return False


async def _wait_until_unready(server: ReplayServer, log_start: int) -> None:
    """A model can be ready again between two questions, so the log's word for it counts too."""
    while " cannot serve: " not in server.log[log_start:]:
        if (await ask(server.port, page("/health/ready"))).fault in _UNREADY:
            return
        await asyncio.sleep(_HEALTH_INTERVAL)
