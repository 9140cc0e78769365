"""`thinksplit stock-frontend`. The other modules are imported late, as they need an extra."""

import argparse
import os
from pathlib import Path

from thinksplit.cli import flags
from thinksplit.cli.stock_settings import read_settings
from thinksplit.launch.backend_files import BackendFiles, check_shared_memory
from thinksplit.launch.install import scratch_folder, triton_command
from thinksplit.launch.janitor import janitor
from thinksplit.stock.program import Program
from thinksplit.system import bind, log_to_terminal, raise_open_files_limit


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--drain-timeout",
        type=flags.number(float, 0),
        default=5,
        metavar="SECONDS",
        help="how long live requests may go on after SIGTERM (%(default)s); goes before MAIN_PY",
    )
    add("main_py", type=Path, metavar="MAIN_PY", help="python/openai/openai_frontend/main.py")
    # argparse would call these required when MAIN_PY is missing.
    rest = add("flags", nargs=argparse.REMAINDER, help="NVIDIA's flags; MAIN_PY --help lists them")
    rest.required = False


def run(args: argparse.Namespace) -> None:
    program = Program(args.main_py, args.flags)

    from thinksplit.stock.lifespan import plug_in
    from thinksplit.stock.switch import Others
    from thinksplit.stock.triton import managed_server

    settings = read_settings(program, args.drain_timeout)
    others = Others()
    log_to_terminal(settings.log_level)
    bind(settings.host, settings.port, "--openai-port").close()
    raise_open_files_limit()
    with scratch_folder() as scratch, janitor(scratch) as note:
        # The steps' processes inherit this, and find thinksplit through it.
        os.environ.update(triton_command(scratch).environment)
        check_shared_memory()
        with managed_server(BackendFiles(note)) as connect:
            program.run(lambda app: plug_in(app, settings, connect(), others))
