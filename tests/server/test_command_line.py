"""An operator's mistake gets one line, and what `init` writes keeps working."""

import codecs
import shutil
import socket
from pathlib import Path

import pytest

from tests import assets
from tests.server.chatting import chat
from tests.servers import Server, run_command, write_replay
from thinksplit.cli import main
from thinksplit.cli.flags import MODEL_FLAGS
from thinksplit.errors import SetupError
from thinksplit.launch import install
from thinksplit.protocol.settings import Settings

ROOT = Path(__file__).parents[2]


@pytest.fixture
def model():
    return assets.vocabulary("smollm2")


@pytest.fixture
def replay(tmp_path):
    return write_replay(tmp_path / "good.jsonl", [{"text": "Hello"}])


def one_line(*arguments):
    result = run_command(*arguments)
    *progress, line = result.stderr.splitlines()
    assert result.returncode == 1 and line.startswith("thinksplit: "), result.stderr
    assert all(" INFO " in each or " WARNING " in each for each in progress), result.stderr
    return line


def files_of(folder):
    files = (each for each in folder.rglob("*") if "__pycache__" not in each.parts)
    return {str(each.relative_to(folder)): each.read_bytes() for each in files if each.is_file()}


def test_the_committed_repository_is_what_init_writes(tmp_path):
    assert main(["init", "HuggingFaceTB/SmolLM3-3B", str(tmp_path)]) == 0
    assert files_of(tmp_path) == files_of(ROOT / "model_repository")


def test_init_overwrites_nothing(model, tmp_path, capsys):
    assert main(["init", str(model), str(tmp_path)]) == 0
    before = files_of(tmp_path)
    assert main(["init", str(model), str(tmp_path), "--family", "qwen3"]) == 1
    assert "exists already" in capsys.readouterr().err and files_of(tmp_path) == before


def test_operators_files_work_as_windows_saves_them_and_move_with_the_repository(model, tmp_path):
    folder = tmp_path / 'it\'s "my" földer'
    shutil.copytree(model, folder / "model")
    texts = {
        "--replay": '\n{"text": "<think>Hm.</think>Hello"}\n\n',
        "--family": "\nversion: 1\nname: mine\nextends: qwen3\n",
        "--engine-options": "\ncontext_length: 777\n",
        "--chat-template": "{% for m in messages %}\n{{ m.content }}\n{% endfor %}\n",
    }
    flags = []
    for flag, text in texts.items():
        path = folder / f"my {flag}.yaml"
        path.write_bytes(codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode())
        flags += [flag, str(path)]
    assert main(["init", str(folder / "model"), str(tmp_path / "first"), *flags]) == 0
    for path in folder.glob("my *"):
        path.unlink()
    (tmp_path / "first").rename(folder / "moved")

    with Server(tmp_path, "--model-repository", folder / "moved") as server:
        (card,) = server.openai.models.list()
        assert (card.id, card.context_length, card.family) == (str(folder / "model"), 777, "mine")
        reply = chat(server, "Hi", model=card.id)
        assert (reply.reasoning, reply.content) == ("Hm.", "Hello")
        assert reply.completion.usage.prompt_tokens == 2


@pytest.mark.parametrize(
    ("flag", "text", "named"),
    [
        ("--replay", '{"text": "a"}\n\n{"text": 5}', "line 3"),
        ("--replay", '{"match": "a"}', "`token_ids` or `text`"),
        ("--replay", "\n", "no recording"),
        ("--engine-options", "a: 1\nb: [\n", "line 3"),
        ("--family", "version: 1\nextends: qwen3\nreasonning: {}\n", "line 3"),
        ("--chat-template", "\n{% if %}", "line 2"),
    ],
)
def test_a_bad_file_is_named_with_its_line(model, tmp_path, capsys, flag, text, named):
    (path := tmp_path / "bad.yaml").write_text(text)
    assert main(["init", str(model), str(tmp_path / "models"), flag, str(path)]) == 1
    line = capsys.readouterr().err.splitlines()[-1]
    assert str(path) in line and named in line
    assert not (tmp_path / "models").exists()


@pytest.mark.parametrize("flag", ["--openai-port", "--kserve-grpc-port"])
def test_a_taken_port(model, replay, flag):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        line = one_line("serve", model, "--replay", replay, flag, port)
    assert f":{port}: Address already in use; change {flag}" in line


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["./no such model"], "is not a folder"),
        (["not a hub name"], "Hugging Face hub"),
        (["MODEL", "--engine", "tensorrt_llm"], "[tensorrt-llm]"),
        (["MODEL", "--engine", "replay"], "--replay FILE"),
        (["MODEL", "--family", "qwen"], "qwen3"),
        (["MODEL", "--backend", "vllm", "--lora-separator", "_"], "--backend vllm"),
        (["MODEL", "--backend", "vllm"], "--backend vllm"),
        (["MODEL", "--openai-restricted-api", "all", "key", "value"], "Unknown API 'all'"),
        ([], "MODEL"),
    ],
)
def test_a_wrong_argument(model, arguments, named):
    assert named in one_line("serve", *(model if each == "MODEL" else each for each in arguments))


@pytest.mark.parametrize(
    "given", [["--served-model-name", "mine"], ["--stall-timeout", "5"], ["--trust-remote-code"]]
)
def test_a_flag_that_the_repository_holds_is_named_as_it_is_typed(tmp_path, capsys, given):
    assert main(["serve", "--model-repository", str(tmp_path), *given]) == 1
    assert f"thinksplit: {given[0]} is stored in the repository" in capsys.readouterr().err


def test_each_model_flag_is_stored_for_a_step():
    settings = Settings(tokenizer="x", **dict.fromkeys(MODEL_FLAGS, "given"))
    stored = settings.parameters("preprocessing") | settings.parameters("tensorrt_llm")
    assert MODEL_FLAGS.keys() <= stored.keys()


def test_the_parameters_of_tritons_backend_are_no_settings(tmp_path):
    own = {"EXECUTION_ENV_PATH": "./env.tar.gz", "FORCE_CPU_ONLY_INPUT_TENSORS": "no"}
    assert Settings.from_parameters({"tokenizer": "x"} | own, tmp_path) == Settings(tokenizer="x")
    with pytest.raises(SetupError, match="stall_timeuot"):
        Settings.from_parameters({"tokenizer": "x", "stall_timeuot": "5"}, tmp_path)


def test_a_mistake_that_only_the_engine_finds(model, replay, tmp_path):
    (options := tmp_path / "options.yaml").write_text("speed: 3")
    line = one_line("serve", model, "--replay", replay, "--engine-options", options)
    assert line.startswith("thinksplit: the replay engine has no option 'speed'")


def test_an_unsupported_platform(monkeypatch, tmp_path):
    monkeypatch.setattr(install.shutil, "which", lambda _: None)
    monkeypatch.setattr(install.platform, "libc_ver", lambda: ("glibc", "2.31"))
    with pytest.raises(SetupError, match=r"needs Linux with glibc 2\.35"):
        install.triton_command(tmp_path)


def test_an_installed_tritonserver_is_preferred(monkeypatch, tmp_path):
    (binary := tmp_path / "tritonserver").touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert install.triton_command(tmp_path).arguments == [str(binary)]


def test_a_repository_of_a_later_format_is_refused(tmp_path):
    with pytest.raises(SetupError, match="format 2"):
        Settings.from_parameters({"format_version": "2", "tokenizer": "x"}, tmp_path)
