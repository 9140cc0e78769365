import pytest

from tests import assets
from tests.server import recordings
from tests.servers import Server, write_replay
from thinksplit.cli import main


def add_model(repository, name, folder, lines, *flags):
    replay = write_replay(repository.parent / f"{name}.jsonl", lines)
    arguments = [folder, repository, "--name", name, "--served-model-name", name, *flags]
    assert main(["init", *map(str, arguments), "--replay", str(replay)]) == 0


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """One Triton with three ensembles.

    `hybrid` opens its own block, the prompt of `opened` does it, and `slow` is paced.
    """
    folder = tmp_path_factory.mktemp("server")
    repository, hybrid = folder / "models", assets.family_folder("qwen3")
    opened = assets.family_folder("qwen3", "qwen3_thinking_2507")
    add_model(repository, "hybrid", hybrid, recordings.qwen3("<think>\n"))
    add_model(repository, "opened", opened, recordings.qwen3(""))
    add_model(repository, "slow", hybrid, recordings.qwen3("<think>\n"), "--replay-rate", "50")
    with Server(folder, "--model-repository", repository, "--keep-alive-interval", "0.5") as server:
        yield server
    assert server.process.returncode == 0, server.log
    assert "Traceback" not in server.log


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def stream(request):
    return request.param


@pytest.fixture
def serve(tmp_path):
    """Starts a server of one's own, on a small vocabulary that loads quickly."""

    def start(*flags, lines=None, **options):
        replay = write_replay(tmp_path / "replay.jsonl", lines or recordings.qwen3("<think>\n"))
        template = tmp_path / "template.jinja"
        template.write_text(assets.template("qwen3"))
        model = assets.small_qwen3_vocabulary()
        flags = ["--chat-template", template, "--replay", replay, *flags]
        return Server(tmp_path, model, "--served-model-name", "hybrid", *flags, **options)

    return start
