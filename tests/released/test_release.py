"""What was written for the release 75c5df6 keeps working.

`repository_1` is what that release's `init` wrote, with `MODEL_FOLDER` for the model's path.
`flags.json` has each of its commands' flags, and `family_files_1` some of its family files, which
`tests/core/test_family_files.py` opens. None is ever updated.
"""

import json
import re
import shutil
import time
from pathlib import Path

import pytest

from tests import assets
from tests.server.chatting import chat, open_stream, sse_data
from tests.servers import Server
from thinksplit.cli import main

HERE = Path(__file__).parent
FLAGS = json.loads((HERE / "flags.json").read_text())
COUNTING = " ".join(map(str, range(40)))
MESSAGE_RATE = 4


@pytest.mark.parametrize("command", FLAGS)
def test_every_flag_is_still_there(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    assert set(FLAGS[command].split()) <= set(re.findall(r"-[-\w]+", capsys.readouterr().out))


def test_its_repository_is_served_unchanged_with_all_its_settings(tmp_path):
    repository = shutil.copytree(HERE / "repository_1", tmp_path / "models")
    model = str(assets.small_qwen3_vocabulary())
    for config in repository.glob("*/config.pbtxt"):
        config.write_text(config.read_text().replace("MODEL_FOLDER", model))

    with Server(tmp_path, "--model-repository", repository) as server, server.grpc() as grpc:
        reply = chat(server)
        assert (reply.reasoning, reply.output_tokens, reply.finish) == ("Count.", 100, "length")
        assert chat(server, max_tokens=3).content == "Count"

        began = time.monotonic()
        prompt = "<|im_start|>assistant\n"
        responses = grpc.infer("ensemble", text_input=prompt, stream=True, max_tokens=200)
        assert "".join(each["text_output"] for each in responses) == COUNTING
        assert len(responses) <= 3 + MESSAGE_RATE * (time.monotonic() - began)

        # The frontend's channel is not paced, even in this repository.
        with open_stream(server, "Hi", max_tokens=200) as response:
            deltas = [each["choices"][0]["delta"] for each in sse_data(response.iter_lines())]
        assert "".join(delta.get("content", "") for delta in deltas) == COUNTING
        assert len(deltas) > 2 * len(responses)
    assert server.process.returncode == 0
