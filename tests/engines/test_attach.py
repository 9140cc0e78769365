"""`thinksplit attach` reads what it needs from a repository, and only adds to it."""

import argparse
import shlex
import subprocess

import pytest
import yaml

from tests.engines.inflight import MAX_SEQ_LEN, write_backend_model
from thinksplit.cli import attach
from thinksplit.errors import SetupError

STOCK_PREPROCESSING = """\
name: "preprocessing"
a_field_of_a_later_triton {{ size: 1 }}
parameters {{
  key: "tokenizer_dir"
  value: {{ string_value: "{}" }}
}}
"""


@pytest.fixture
def repository(tmp_path, scripted):
    folder = tmp_path / "my models"
    write_backend_model(folder / "tensorrt_llm", "${tokenizer_dir}")
    (folder / "preprocessing").mkdir()
    (folder / "preprocessing" / "config.pbtxt").write_text(STOCK_PREPROCESSING.format(scripted))
    return folder


def run(*arguments):
    parser = argparse.ArgumentParser()
    attach.add_arguments(parser)
    attach.run(parser.parse_args(list(map(str, arguments))))


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def options(repository, name="thinksplit"):
    return yaml.safe_load((repository / f"{name}_tensorrt_llm/engine_options.yaml").read_text())


def test_it_only_adds_and_its_way_back_restores_everything(repository, scripted, capsys):
    before = contents(repository)
    run(repository)
    after = contents(repository)
    assert before.items() < after.items()
    assert str(scripted) in (repository / "thinksplit_preprocessing" / "config.pbtxt").read_text()
    assert options(repository) == {
        "model": "tensorrt_llm",
        "context_length": MAX_SEQ_LEN,
        "guides": True,
        "old_input_names": False,
    }
    printed = capsys.readouterr().out
    assert "experimental" in printed

    with pytest.raises(SetupError, match="exists already"):
        run(repository)
    assert contents(repository) == after

    subprocess.run(shlex.split(printed.splitlines()[-1]), check=True)
    assert contents(repository) == before


def test_an_older_backend_under_another_name(repository, scripted, capsys):
    write_backend_model(
        repository / "llama", scripted, guides="${guided_decoding_backend}", old_names=True
    )
    run(repository, "--relay-to", "llama", "--name", "x", "--context-length", 512)
    expected = {"model": "llama", "context_length": 512, "guides": False, "old_input_names": True}
    assert options(repository, "x") == expected
    assert "no guided_decoding_backend" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("tensorrt_llm/config.pbtxt", "decoupled: True", "decoupled: false", "cannot stream"),
        ("tensorrt_llm/config.pbtxt", "size: 64", "size: ${batch}", "fill in the template"),
        ("tensorrt_llm/config.pbtxt", '"input_ids"', '"text_input"', "no input input_ids"),
        ("tensorrt_llm/1/config.json", "max_seq_len", "other", "--context-length"),
        ("preprocessing/config.pbtxt", "tokenizer_dir", "other", "--tokenizer"),
    ],
)
def test_a_repository_that_cannot_work_is_left_alone(repository, file, old, new, message):
    (repository / file).write_text((repository / file).read_text().replace(old, new))
    before = contents(repository)
    with pytest.raises(SetupError, match=message):
        run(repository)
    assert contents(repository) == before


def test_a_folder_without_the_model(tmp_path):
    with pytest.raises(SetupError, match="--relay-to"):
        run(tmp_path)


@pytest.mark.parametrize(("value", "is_noted"), [(None, True), ("true", True), ("False", False)])
def test_normalized_logprobs_get_a_note(repository, capsys, value, is_noted):
    config = repository / "tensorrt_llm" / "config.pbtxt"
    parameter = f'parameters {{ key: "normalize_log_probs" value {{ string_value: "{value}" }} }}'
    config.write_text(config.read_text() + (parameter if value else ""))
    run(repository)
    assert ("normalize_log_probs" in capsys.readouterr().out) is is_noted
