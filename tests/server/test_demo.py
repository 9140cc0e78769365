"""The recordings of SmolLM3-3B: the replies that the model gave, and the demo that shows them."""

import json

import pytest

from tests.server.chatting import chat
from tests.servers import Server, run_command
from thinksplit.cli import main
from thinksplit.cli.demo import players
from thinksplit.errors import SetupError

RECORDINGS = [json.loads(line) for line in players.RECORDINGS.read_text("utf-8").splitlines()]
# The start and end of the reasoning, the content, the calls, the finish reason and the counts.
REPLIES = {
    "thinking on": (
        ("Okay, let's see. I need to", "So 9.9 is the larger number."),
        "9.9 is larger because the tenths place (9) is greater than the tenths place (1) in 9.11.",
        [],
        ("stop", 256, 225),
    ),
    "thinking off": (("", ""), "The product of 17 and 23 is 391.", [], ("stop", 13, 0)),
    "cut short by max_tokens": (("Okay, so I need", "about light and"), "", [], ("length", 24, 24)),
    "a tool call": (
        ("I need to retrieve", "wait for the response."),
        None,
        [("get_weather", '{"city": "Oslo"}')],
        ("tool_calls", 58, 37),
    ),
}


@pytest.fixture(scope="module")
def smollm3(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    with Server(folder, players.MODEL, "--replay", players.RECORDINGS) as server:
        yield server


@pytest.mark.parametrize("title", REPLIES)
def test_a_recording_gives_the_reply_of_the_real_model(smollm3, title, stream):
    fields = next(dict(each["request"]) for each in RECORDINGS if each["title"] == title)
    reply = chat(smollm3, fields.pop("messages"), model=players.MODEL, stream=stream, **fields)
    (start, end), content, calls, ending = REPLIES[title]
    assert reply.reasoning.startswith(start) and reply.reasoning.endswith(end)
    assert bool(reply.reasoning) == bool(start)
    assert (reply.content or None, reply.calls) == (content or None, calls)
    assert (reply.finish, reply.output_tokens, reply.reasoning_tokens) == ending


def test_the_demo_shows_the_same_with_triton_and_without(monkeypatch, capsys):
    def no_triton(_):
        raise SetupError("no tritonserver is installed")

    served = run_command("demo", "--rate", 2000)
    assert (served.returncode, served.stderr) == (0, "")
    monkeypatch.setattr(players, "triton_command", no_triton)
    assert main(["demo", "--rate", "2000"]) == 0

    notice, how, shown = served.stdout.split("\n", 2)
    assert "recordings" in notice and "real Triton" in how
    _, how, shown_alone = capsys.readouterr().out.split("\n", 2)
    assert "library alone" in how and "no tritonserver is installed" in how
    assert shown_alone == shown
    for line in (
        "  thinking | Okay, let's see.",
        "    answer | The product of 17 and 23 is 391.\n",
        '      call | get_weather {"city": "Oslo"}\n',
        "    finish | length (24 tokens, 24 of them reasoning)\n",
    ):
        assert line in shown
