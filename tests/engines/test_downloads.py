"""A load says how far it is, and a download of how much."""

import logging
import time

import pytest
from huggingface_hub import constants

from tests.engines.rigs import scripted_model, setup_for
from tests.hub import digest, hub
from thinksplit import progress
from thinksplit.engines.downloads import Download, reporting_load
from thinksplit.engines.tensorrt_llm import loading

MB = 10**6
FIRST, SECOND, OTHER = b"1" * 2 * MB, b"2" * 5 * MB, b"3" * 9 * MB
FILES = {"1.safetensors": FIRST, "2.safetensors": SECOND, "original/a/model.pth": OTHER}


@pytest.fixture
def blobs(monkeypatch, tmp_path, caplog):
    caplog.set_level(logging.INFO, "thinksplit")
    monkeypatch.setattr(logging.getLogger("thinksplit"), "propagate", True)
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0.01)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    (folder := tmp_path / "models--some--model" / "blobs").mkdir(parents=True)
    with hub({"some/model": FILES}) as url:
        monkeypatch.setattr(constants, "ENDPOINT", url)
        yield folder


def write(path, size):
    with path.open("ab") as file:
        file.truncate(size)


def wait_for(text, caplog):
    deadline = time.monotonic() + 30
    while text not in caplog.text:
        assert time.monotonic() < deadline, caplog.text
        time.sleep(0.01)


def test_a_download_counts_its_finished_files_and_no_leftovers(blobs):
    write(blobs / digest(FIRST), 2 * MB)
    write(blobs / digest(OTHER), 9 * MB)
    write(blobs / f"{digest(SECOND)}.killed.incomplete", 4 * MB)
    download = Download("some/model", lambda paths: paths[:2])
    assert download.describe() == "still loading some/model"
    write(unfinished := blobs / f"{digest(SECOND)}.new.incomplete", 1 * MB)
    assert download.describe() == "downloading some/model: 3 of 7 MB"
    unfinished.rename(blobs / digest(SECOND))
    assert download.describe() == "still loading some/model"


def test_a_slow_load_is_reported_also_where_the_hub_tells_no_total(blobs, caplog):
    (unknown := blobs.parents[1] / "models--other--model" / "blobs").mkdir(parents=True)
    with reporting_load("other/model", list):
        wait_for("still loading other/model, after ", caplog)
        write(unknown / "weights.incomplete", 1200 * MB)
        wait_for("downloading other/model: 1.2 GB so far", caplog)
    assert "loaded other/model in " in caplog.text


def test_tensorrt_llm_s_own_download_is_reported(double, blobs, tmp_path, caplog, monkeypatch):
    def downloading(model, **_):
        write(blobs / f"{digest(SECOND)}.incomplete", 3 * MB)
        wait_for(f"downloading {model}: 3 of 7 MB", caplog)
        return "the LLM"

    folder = scripted_model(tmp_path / "model")
    monkeypatch.setattr(loading, "find_folder", lambda _: folder)
    monkeypatch.setattr(double, "LLM", downloading)
    assert loading.Load.plan(setup_for(folder, model="some/model")).run() == "the LLM"
