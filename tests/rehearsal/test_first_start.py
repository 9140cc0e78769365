"""A first start on NVIDIA's image, with real MPI workers. Run it with `scripts/rehearse.sh`."""

import json
import os
import re

import pytest

from scripts import smoke
from tests.engines.rigs import reasoning_model
from tests.rehearsal.image import PINS, ROOT, Image
from tests.servers import Server, doctor_rows, free_ports, wait_until
from thinksplit.processes import is_alive

pytestmark = pytest.mark.timeout(900)

# Model-written.
THOUGHT = "Seventeen times twenty is 340, and three more seventeens make 391."
CALL = json.dumps({"name": "get_weather", "arguments": {"city": "Oslo"}})
SCRIPTS = {
    smoke.QUESTION: f"<think>\n{THOUGHT}\n</think>\n\nIt is 391.",
    smoke.LIST_QUESTION: "<think>\n\n</think>\n\nMonday, Tuesday, Wednesday, Thursday",
    smoke.TOOL_QUESTION: f"<think>\n\n</think>\n\n<tool_call>\n{CALL}\n</tool_call>",
    "": "<think>\nOne, two, three.\n</think>\n\nEnough.",
}
# Open MPI then has a slot for one process, however many cores this machine has.
ONE_TASK = {
    "SLURM_JOBID": "1",
    "SLURM_JOB_ID": "1",
    "SLURM_NODELIST": "localhost",
    "SLURM_TASKS_PER_NODE": "1",
}
NO_OVERSUBSCRIBING = {"OMPI_MCA_rmaps_base_oversubscribe": "0"}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return reasoning_model(tmp_path_factory.mktemp("model"), SCRIPTS)


@pytest.fixture(scope="module")
def bare_image(tmp_path_factory):
    return Image(tmp_path_factory.mktemp("image"))


@pytest.fixture(scope="module")
def image(bare_image):
    """After the Dockerfile's install step, on only those files that the Dockerfile copies."""
    dockerfile = (ROOT / "deploy" / "Dockerfile").read_text()
    copied = bare_image.folder / "opt" / "thinksplit"
    for line in re.findall(r"^COPY ([^-].*)", dockerfile, re.MULTILINE):
        *sources, target = line.split()
        (copied / target.strip("/")).mkdir(parents=True, exist_ok=True)
        for source in map(ROOT.joinpath, sources):
            contents = f"{source}/." if source.is_dir() else source
            bare_image.succeed("cp", "-r", contents, copied / target.strip("/"))
    (step,) = set(re.findall(r"^RUN (.*install\.sh)", dockerfile, re.MULTILINE))

    before = bare_image.versions()
    bare_image.succeed("bash", "-c", step.replace("/opt/thinksplit", str(copied)))
    after = bare_image.versions()
    assert {name for name in before if before[name] != after[name]} == {"openai", "protobuf"}
    return bare_image


def serve(image, model, folder, gpus, **variables):
    (options := folder / "options.yaml").write_text(f"tensor_parallel_size: {gpus}")
    return Server(
        folder,
        model,
        "--engine-options",
        options,
        program=[ROOT / "scripts" / "serve.sh"],
        command=None,
        env=image.environment | variables,
    )


def workers_of(server):
    return [each for each in server.descendants() if "mpi4py.futures.server" in each.cmdline()]


def passes_the_smoke_check_and_stops(image, server, gpus):
    assert len(workers_of(server)) == gpus
    print(image.succeed("python3", smoke.__file__, server.url, "--strict", "--leave-after=0.2"))
    processes = server.descendants()
    server.process.terminate()
    assert server.process.wait(60) == 0, server.log
    assert not any(map(is_alive, processes))
    assert "the engine is tensorrt_llm" in server.log and "Traceback" not in server.log


def doctor(image, *arguments, **variables):
    port = free_ports(1)[0]
    done = image.run("thinksplit", "doctor", "--openai-port", port, *arguments, **variables)
    print(done.stdout)
    return done.returncode, doctor_rows(done.stdout)


def test_serve_sh_needs_no_install_step_and_leaves_the_image_as_it_is(bare_image, model, tmp_path):
    before = bare_image.versions()
    assert before["openai"] == PINS["openai"] and before["protobuf"].startswith("7.")
    load = f"import tensorrt_llm; tensorrt_llm.LLM({str(model)!r})"
    done = bare_image.run("python3", "-c", load, TLLM_WORKER_USE_SINGLE_PROCESS="1")
    assert "cannot import name 'PartReasoningText'" in done.stderr

    with serve(bare_image, model, tmp_path, gpus=1) as server:
        passes_the_smoke_check_and_stops(bare_image, server, gpus=1)
    assert bare_image.versions() == before


@pytest.mark.parametrize("gpus", [1, 2])
def test_serve_sh_passes_the_smoke_check(image, model, tmp_path, gpus):
    venv = str(image.folder / "second-venv")
    with serve(image, model, tmp_path, gpus, THINKSPLIT_VENV=venv, **ONE_TASK) as server:
        passes_the_smoke_check_and_stops(image, server, gpus)


def test_doctor_passes_also_without_ssh(image, model, tmp_path):
    (options := tmp_path / "options.yaml").write_text("tensor_parallel_size: 2")
    (programs := tmp_path / "bin").mkdir()
    for name in {*os.listdir("/usr/bin")} - {"ssh", "rsh"}:  # noqa: PTH208
        (programs / name).symlink_to(f"/usr/bin/{name}")
    path = image.environment["PATH"].replace("/usr/bin:/bin", str(programs))
    status, rows = doctor(image, model, "--engine-options", options, PATH=path)
    assert (status, {result for result, _ in rows.values()}) == (0, {"ok"})
    assert rows["MPI spawn"][1] == "2 workers start"


def test_a_failed_spawn_ends_the_start_and_fails_the_doctor(image, model):
    too_few_slots = ONE_TASK | NO_OVERSUBSCRIBING
    done = image.run("thinksplit", "serve", model, "--openai-port", *free_ports(1), **too_few_slots)
    assert done.returncode == 1 and "not enough slots" in done.stderr
    assert re.match("thinksplit: .*MPI_ERR_SPAWN.*llmapi-launch", done.stderr.splitlines()[-1])

    status, rows = doctor(image, **too_few_slots)
    assert (status, rows["MPI spawn"][0]) == (1, "FAIL")
    assert "not enough slots" in rows["MPI spawn"][1]


@pytest.mark.parametrize("is_busy", [False, True], ids=["idle", "busy"])
def test_a_killed_worker_ends_serve(image, model, tmp_path, is_busy):
    program = [image.venv / "bin" / "thinksplit"]
    with Server(tmp_path, model, program=program, env=image.environment) as server:
        processes, (worker,) = server.descendants(), workers_of(server)
        if is_busy:
            asked = {"prompt": "Count.", "stream": True, "ignore_eos": True, "max_tokens": 90_000}
            with server.http.stream("POST", "/v1/completions", json=asked) as response:
                worker.kill()
                assert b"a worker of TensorRT-LLM has died" in response.read()
        else:
            worker.kill()
        assert server.process.wait(60) == 1
    assert "a worker of TensorRT-LLM has died" in server.log.splitlines()[-1]
    wait_until(lambda: not any(map(is_alive, processes)), seconds=5)


def test_a_worker_that_is_killed_while_it_loads_ends_the_start(image, model, tmp_path):
    program, environment = [image.venv / "bin" / "thinksplit"], image.environment
    server = Server(tmp_path, model, program=program, env=environment | {"STAND_IN_HANGS": "1"})
    try:
        wait_until(lambda: "Loading weights" in server.log, seconds=200)
        (worker,) = workers_of(server)
        worker.kill()
        assert server.process.wait(60) == 1
    finally:
        server.__exit__()
    assert "a worker of TensorRT-LLM has died" in server.log.splitlines()[-1]


def test_under_a_plain_triton_a_worker_that_hangs_ends_the_start(image, model, tmp_path):
    image.succeed("thinksplit", "init", model, tmp_path)
    closed = ["--http-address=127.0.0.1", "--allow-grpc=false", "--allow-metrics=false"]
    command = ["timeout", "-s", "KILL", 100, "tritonserver", f"--model-repository={tmp_path}"]
    done = image.run(*command, *closed, STAND_IN_HANGS="1", THINKSPLIT_START_TIMEOUT="5")
    assert done.returncode == 1 and "did not load in 5 seconds" in done.stderr


def test_doctor_fails_a_numpy_that_triton_cannot_use(image, tmp_path):
    venv = tmp_path / "venv"
    image.succeed("python3", "-m", "venv", "--without-pip", venv)
    packages = "lib/python3.12/site-packages"
    (venv / packages / "image.pth").write_text(str(image.venv / packages))
    image.succeed("python3", "-m", "pip", "install", "--target", venv / packages, "numpy==2.*")
    done = image.run(venv / "bin" / "python", "-m", "thinksplit", "doctor")
    result, seen = doctor_rows(done.stdout)["Triton"]
    assert result == "FAIL" and "NumPy 2" in seen


def test_guides_work_with_the_image_s_llguidance(image):
    assert image.versions()["llguidance"] == PINS["llguidance"]
    image.succeed("python3", "-m", "pip", "install", "pytest", "pytest-timeout")
    files = [ROOT / "tests" / "engines" / f"test_{name}.py" for name in ("guides", "tensorrt_llm")]
    files += [ROOT / "tests" / "call_grammar" / f"test_{name}.py" for name in ("walks", "schemas")]
    grammars = (
        "smollm2 and (qwen3_coder or gemma4 or lfm2 or minimax_m3 or gpt_oss) or attributes-None"
    )
    chosen = ["-k", f"guide or {grammars}", "-p", "no:cacheprovider", "--quiet"]
    print(image.succeed("python3", "-m", "pytest", *files, *chosen))
