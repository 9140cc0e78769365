"""`thinksplit doctor` passes the stand-in, and fails each fault that would stop a start.

The rehearsal has the cases that need MPI.
"""

import os
import shutil
import socket
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from tests.engines.rigs import DOUBLES, reasoning_model, scripted_model
from tests.engines.test_loading import NEED_1_3, NEMOTRON
from tests.servers import THINKSPLIT, doctor_rows, free_ports, wait_until
from thinksplit.doctor import engine, machine
from thinksplit.doctor.probe import Probe
from thinksplit.doctor.rows import Check, Finding, Start
from thinksplit.frontend.settings import FrontendSettings
from thinksplit.launch.serve import TritonOptions
from thinksplit.processes import is_alive
from thinksplit.protocol.settings import Settings

START = Start("tensorrt_llm", "", None, FrontendSettings(), TritonOptions())
CHANGES = [
    ("version.py", "1.2.1", "1.3.0", "warn", "accepts min_p, which the sampler never mentions"),
    ("llmapi/llm.py", "streaming=", "stream=", "FAIL", "generate_async has no streaming"),
    ("llmapi/llm.py", "cache_salt=", "salt=", "FAIL", "generate_async has no cache_salt"),
    ("llmapi/llm.py", "def shutdown", "def close", "FAIL", "LLM has no shutdown"),
    ("llmapi/llm_args.py", "enable_chunked_prefill", "chunked", "FAIL", "no enable_chunked"),
    ("llmapi/llm_args.py", "def update_llm_args", "def merge_llm_args", "FAIL", "dict is gone"),
    ("executor/result.py", "cached_tokens", "reused_tokens", "FAIL", "has no cached_tokens"),
    ("executor/result.py", '"stop"', '"eos"', "warn", "no finish reason is 'stop'"),
    ("executor/result.py", "token_ids.extend(", "token_ids = (", "warn", "cumulative"),
    ("sampling_params.py", "detokenize", "decode", "FAIL", "'detokenize'"),
    ("sampling_params.py", "regex", "pattern", "FAIL", "'regex'"),
    ("sampling_params.py", "output: bool = True", "output: bool = False", "FAIL", "the default of"),
    ("sampling_params.py", "top_p or 0) <= 1", "top_p or 0) < 1", "FAIL", "out of range"),
    ("sampling_params.py", "self.top_k == 1", "not self.top_k", "FAIL", "taken otherwise"),
    ("sampling_params.py", "class GuidedDecodingParams", "class Guide", "n/a", "be imported"),
]


@pytest.fixture
def gpus(monkeypatch):
    monkeypatch.setenv("PATH", f"{DOUBLES / 'bin'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def with_options(tmp_path, text, start=START):
    (path := tmp_path / "options.yaml").write_text(text)
    model = start.model and Settings(tokenizer=start.model.tokenizer, engine_options=str(path))
    return replace(start, engine_options=str(path), model=model)


def with_model(folder):
    return replace(START, model=Settings(tokenizer=str(folder)))


def test_a_machine_without_tensorrt_llm_passes_unless_something_would_stop_it(tmp_path):
    def doctor(port):
        command = [*THINKSPLIT, "doctor", model, "--openai-port", str(port)]
        done = subprocess.run(command, capture_output=True, text=True)
        return done.returncode, doctor_rows(done.stdout)

    model = reasoning_model(tmp_path, {})
    status, rows = doctor(*free_ports(1))
    passed = {name for name, (result, _) in rows.items() if result == "ok"}
    assert (status, passed) == (
        0,
        {"engine", "/dev/shm", "/tmp", "ports", "Triton", "model's family"},
    )
    assert "qwen3" in rows["model's family"][1]

    with socket.create_server(("127.0.0.1", 0)) as taken:
        status, rows = doctor(taken.getsockname()[1])
    assert (status, rows["ports"][0], rows["Triton"][0]) == (1, "FAIL", "ok")
    assert "change --openai-port" in rows["ports"][1]


def test_the_stand_in_passes(double, gpus, tmp_path):
    start = with_model(reasoning_model(tmp_path, {}))
    checks = [machine.GPUS, engine.ENGINE, engine.IMPORT, engine.NAMES, engine.RELEASE]
    assert [check.run(start).result for check in checks] == ["ok"] * len(checks)


@pytest.mark.parametrize(("file", "old", "new", "result", "message"), CHANGES)
def test_a_release_that_differs(double, monkeypatch, tmp_path, file, old, new, result, message):
    package = shutil.copytree(DOUBLES / "tensorrt_llm", tmp_path / "tensorrt_llm")
    (package / file).write_text((package / file).read_text().replace(old, new))
    monkeypatch.syspath_prepend(tmp_path)
    for name in [name for name in sys.modules if name.startswith("tensorrt_llm")]:
        del sys.modules[name]
    finding = engine.NAMES.run(START)
    assert finding.result == result and message in finding.seen
    assert engine.IMPORT.run(START).result == ("FAIL" if result == "n/a" else "ok")


def test_an_old_release_fails(double):
    double.__version__ = "1.1.0"
    assert engine.IMPORT.run(START)[:2] == (
        "FAIL",
        "TensorRT-LLM 1.1.0 is too old; 1.2.0 is the oldest",
    )


def test_an_old_driver_fails_unless_the_image_makes_up_for_it(double, gpus, monkeypatch):
    monkeypatch.setenv("STAND_IN_DRIVER", "535.104.05")
    result, seen, remedy = machine.GPUS.run(START)
    assert result == "FAIL" and "535.104.05" in seen and "580" in remedy
    assert "CUDA driver version is insufficient" in engine.IMPORT.run(START).seen
    monkeypatch.setenv("_CUDA_COMPAT_STATUS", "CUDA Driver OK")
    assert machine.GPUS.run(START).result == "ok"


@pytest.mark.parametrize(
    ("options", "visible", "result"),
    [
        ("tensor_parallel_size: 2", None, "ok"),
        ("tensor_parallel_size: 2", "1", "FAIL"),
        ("tensor_parallel_size: 2\npipeline_parallel_size: 2", None, "FAIL"),
        ("", "", "FAIL"),
    ],
)
def test_there_must_be_enough_gpus(gpus, monkeypatch, tmp_path, options, visible, result):
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert machine.GPUS.run(with_options(tmp_path, options)).result == result


@pytest.mark.parametrize(
    ("mib", "engine_name", "options", "result"),
    [
        (64, "replay", "", "ok"),
        (64, "tensorrt_llm", "", "warn"),
        (64, "tensorrt_llm", "tensor_parallel_size: 2", "FAIL"),
        (8192, "tensorrt_llm", "tensor_parallel_size: 2", "ok"),
        (2, "replay", "", "FAIL"),
    ],
)
def test_shared_memory(monkeypatch, tmp_path, mib, engine_name, options, result):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=mib * 2**20))
    start = replace(with_options(tmp_path, options), engine=engine_name)
    finding = machine.SHARED_MEMORY.run(start)
    assert finding.result == result and ("--shm-size" in finding.remedy) == (result != "ok")


def test_a_read_only_tmp_fails(monkeypatch):
    monkeypatch.setattr(os, "access", lambda *_: False)
    assert machine.TMP.run(START).result == "FAIL"


@pytest.mark.parametrize(
    ("config", "options", "result", "message"),
    [
        (NEED_1_3[0], "", "FAIL", "needs TensorRT-LLM 1.3"),
        (NEMOTRON, "", "warn", "kv_cache_config.enable_block_reuse: false"),
        ({}, "max_batchsize: 2", "FAIL", "no option max_batchsize"),
        ({}, "guided_decoding_backend: xgramar", "FAIL", "guided_decoding_backend"),
        ({}, "max_seq_len: abc", "FAIL", "max_seq_len"),
        ({}, "tensor_parallel_size: two", "FAIL", "tensor_parallel_size"),
        ({}, "model: /nonexistent", "FAIL", "is not a folder"),
        ({}, "kv_cache_config: {fraction: 1}", "FAIL", "fraction"),
        ({}, "refuse_ignored_fields: true\nmax_batch_size: 2", "ok", "1.2.1"),
    ],
)
def test_the_model_s_release(double, tmp_path, capsys, config, options, result, message):
    start = with_model(scripted_model(tmp_path / "model", **config))
    finding = engine.RELEASE.run(with_options(tmp_path, options, start))
    assert finding.result == result and message in finding.seen
    assert "Loading weights" not in capsys.readouterr().out


def test_a_model_of_no_known_family_is_a_warning_and_a_missing_one_a_failure(scripted, tmp_path):
    assert engine.FAMILY.run(with_model(scripted)).result == "warn"
    assert engine.FAMILY.run(with_model(tmp_path / "absent")).result == "FAIL"


def passes(_):
    return Finding("ok", "fine")


def aborts(_):
    print("-----\nno way\n-----", flush=True)
    os._exit(7)


def hangs(_):
    child = subprocess.Popen(["sleep", "600"], start_new_session=True)
    Path("unfinished").write_text(str(child.pid))
    Path("unfinished").rename("child")
    child.wait()


@pytest.fixture
def probe(monkeypatch, pytestconfig, tmp_path):
    monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath))  # The probe imports this file.
    monkeypatch.chdir(tmp_path)
    (tmp_path / "json.py").write_text("raise SystemExit('imported from the current folder')")
    return lambda look: Probe([Check("first", look, "mend it"), Check("next", passes, "")], START)


def test_a_check_that_aborts_fails_with_what_it_printed(probe):
    first, second = probe(aborts).findings(time.monotonic() + 100)
    assert first == ("FAIL", "its process ended with status 7. It printed: no way", "mend it")
    assert second.result == "n/a"


def test_a_check_that_hangs_fails_and_leaves_no_process(probe):
    hanging = probe(hangs)
    wait_until(Path("child").exists, seconds=100)
    child = psutil.Process(int(Path("child").read_text()))
    first, second = hanging.findings(time.monotonic())
    assert (first.result, first.seen, second.result) == ("FAIL", "it took too long", "n/a")
    wait_until(lambda: not is_alive(child))
