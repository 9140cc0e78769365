"""Budgets, formats and forced calls: in each kind of family's syntax, and on a wayward model."""

import asyncio
import json

import pytest

from tests.core.writing import write_turn
from tests.engines.steering import Model, Scripted, WithoutGrammars, WithoutGuides, model
from tests.families.models import collected, stand_in
from tests.server.recordings import TIDE_TIMES, TOOLS
from tests.servers import write_replay
from thinksplit.engines.replay.engine import ReplayEngine
from thinksplit.errors import RequestError
from thinksplit.protocol.messages import RequestContext, SplitContext
from thinksplit.split.syntax import Call

THOUGHT = "Let me think about this slowly and with great care, one step after the other."
OBAN, WICK = (("tide_times", {"port": port}) for port in ("Oban", "Wick"))
SCHEMA = {"kind": "json_schema", "source": json.dumps(TIDE_TIMES["parameters"])}
GUIDED = {"sampling": {"guide": SCHEMA}}
NAMES = ["gpt_oss", "gemma4", "deepseek_r1", "mistral_v7", "other_keys", "bare_recipients"]


def budget(tokens, **others):
    return {"sampling": {"thinking_token_budget": tokens, **others}}


@pytest.fixture(scope="module", params=NAMES)
def replayed(request, tmp_path_factory):
    return Replayed(model(request.param), tmp_path_factory.mktemp("steering"))


class Replayed:
    def __init__(self, subject, folder):
        self.model, self.family = subject, subject.family
        self.thought = THOUGHT if self.family.reasons else ""
        turns = {
            "[json]": write_turn(self.family, self.thought, '{"port": "Oban"}', []),
            "[calls]": write_turn(self.family, self.thought, "", [OBAN, WICK]),
        }
        turns["[silence]"] = turns["[json]"].partition("slowly")[0] if self.thought else ""
        lines = [{"match": match, "text": text} for match, text in turns.items()]
        setup = subject.setup(file=write_replay(folder / "replay.jsonl", lines))
        self.planner = subject.planner(ReplayEngine(setup, subject.splitter))

    def answer(self, key, tokens=-1, guide=None, **options):
        turn = asyncio.run(
            self.model.answer(self.planner, key, **budget(tokens, guide=guide), **options)
        )
        is_cut = tokens in (0, 6) and self.thought
        assert self.thought.startswith(turn.result.reasoning)
        assert (turn.result.reasoning != self.thought) == bool(is_cut)
        return turn


@pytest.mark.parametrize("tokens", [-1, 0, 6, "into the answer"])
@pytest.mark.parametrize(("guide", "tools"), [(None, None), (SCHEMA, None), (SCHEMA, TOOLS)])
def test_the_answer_follows_the_reasoning(replayed, tokens, guide, tools):
    if tokens == "into the answer":
        tokens = replayed.answer("[json]").result.output_tokens - 3
    turn = replayed.answer("[json]", tokens, guide, tools=tools)
    assert turn.parts[1:] == ('{"port": "Oban"}', [], "stop")


@pytest.mark.parametrize("tokens", [-1, 6])
@pytest.mark.parametrize("parallel", [True, False])
def test_a_forced_call_leaves_room_for_more(replayed, tokens, parallel):
    options = {"tools": TOOLS, "tool_choice": "required", "parallel_tool_calls": parallel}
    turn = replayed.answer("[calls]", tokens, **options)
    assert turn.parts[1:] == ("", [OBAN, WICK] if parallel else [OBAN], "tool_calls")


def test_a_recording_without_what_is_guided_is_refused(replayed):
    is_json = replayed.family.forcing.call.json_arguments
    forced = {"tools": TOOLS, "tool_choice": "required"} if is_json else {}
    with pytest.raises(RequestError, match="recording"):
        replayed.answer("[silence]", guide=SCHEMA, **forced)


TIDE, OTHER = (
    {"type": "function", "function": TIDE_TIMES | {"name": name}}
    for name in ("tide_times", "other")
)
FORCED = {"tools": [TIDE], "tool_choice": "required", "parallel_tool_calls": False}
CALL = '<tool_call>\n{"name": "tide_times", "arguments": '


def play(*texts, family="qwen3", tail="\n", **request):
    """The turn's text, its finish reason, and the mask of each leg."""
    turn, engine = model(family).play(*texts, tail=tail, **request)
    return turn.text, turn.result.finish_reason, engine.masks


@pytest.mark.parametrize(
    ("kind", "script"), [(WithoutGrammars, "{}"), (Scripted, "tide_times\n{}")]
)
def test_a_forced_call_does_not_repeat_what_the_prompt_ends_with(kind, script):
    subject = Model(stand_in(collected()["meetkai-functionary-medium-v3.2"]))
    turn, engine = subject.play(script, tail="\n\n>>>", kind=kind, **FORCED)
    assert turn.text == "tide_times\n{}"
    assert ">>>" not in engine.legs[0].grammar


def test_a_model_that_ends_at_once_still_owes_its_format():
    assert play("", "{}", **GUIDED) == ("{}", "stop", [None, "json_schema"])


def test_a_model_that_ends_at_once_owes_nothing_to_a_budget():
    assert play("", **budget(5)) == ("", "stop", [None])


@pytest.mark.parametrize("blank", [" \n\n \n", " \n\t" * 200])
def test_whitespace_in_place_of_an_answer_is_discarded(blank):
    assert play(blank, "{}", **GUIDED) == ("{}", "stop", [None, "json_schema"])


def test_whitespace_up_to_the_limit_ends_with_length():
    sampling = {"guide": SCHEMA, "max_tokens": 9}
    assert play(" \n\t" * 200, sampling=sampling) == ("", "length", [None])


def test_reasoning_that_the_model_leaves_open_is_closed_before_a_format():
    expected = ("<think>\nHm\n</think>\n\n{}", "stop", [None, "json_schema"])
    assert play("<think>\nHm", "{}", **GUIDED) == expected


def test_reasoning_that_the_model_leaves_open_stays_open_under_a_budget():
    assert play("<think>\nHm", **budget(50)) == ("<think>\nHm", "stop", [None])


def test_forced_text_that_does_not_fit_is_cut():
    room = len(model("qwen3").encoder.encode_piece("<think>\nHm\n"))
    sampling = {"guide": SCHEMA, "max_tokens": room}
    assert play("<think>\nHm", sampling=sampling) == ("<think>\nHm\n", "length", [None])


def test_a_budget_waits_for_the_rest_of_a_character():
    rest = model("qwen3").encoder.encode_piece("🦀🦀")[1:]
    text, _, _ = play("<think>\n🦀🦀", rest, "Hi", **budget(3))
    assert text == "<think>\n🦀\n</think>\n\nHi"


THINKING = "<think>\nOne two three four five six"
CLOSED = "<think>\nOne two\n</think>\n\n"


@pytest.mark.parametrize("tools", [None, TOOLS])
@pytest.mark.parametrize("astray", ["", "<think>\nBut wait", "\n<think>", " \n\t" * 200], ids=repr)
def test_after_a_budget_a_model_that_goes_astray_is_made_to_begin_its_answer(astray, tools):
    played = play(THINKING, astray, "It", " is six.", tools=tools, **budget(4))
    assert played == (CLOSED + "It is six.", "stop", [None, None, "regex", None])


def test_without_guides_such_a_model_is_left_to_it():
    played = play(THINKING, "<think>Hm", kind=WithoutGuides, **budget(4))
    assert played == (CLOSED + "<think>Hm", "stop", [None, None])


def test_a_model_that_never_answers_is_given_up_on():
    text, finish_reason, _ = play(THINKING, *["", " "] * 3, "", **budget(4))
    assert (text.rstrip(), finish_reason) == (CLOSED.rstrip(), "stop")


ANALYSIS = "<|channel|>analysis<|message|>"


@pytest.mark.parametrize("kind", [Scripted, WithoutGuides])
@pytest.mark.parametrize("astray", ["", f"{ANALYSIS}And more"], ids=["ends", "reopens"])
def test_gpt_oss_with_a_budget_and_tools_answers(kind, astray):
    scripts = f"{ANALYSIS}One two three four", astray, "Six."
    turn, _ = model("gpt_oss").play(*scripts, kind=kind, tools=TOOLS, **budget(5))
    assert turn.parts == ("One two", "Six.", [], "stop")


def test_gpt_oss_may_still_call_after_a_budget():
    call = model("gpt_oss").family.write_calls([Call(*OBAN)])
    tools = [{"function": {"name": "tide_times"}}]
    turn, _ = model("gpt_oss").play(f"{ANALYSIS}One two three", call, tools=tools, **budget(5))
    assert turn.parts == ("One two", "", [OBAN], "tool_calls")


def test_a_budget_counts_all_blocks_of_a_turn():
    first = f"{ANALYSIS}One<|end|><|start|>assistant{ANALYSIS}Two three four five"
    turn, _ = model("gpt_oss").play(first, "Six.", **budget(12))
    assert turn.parts == ("One\nTwo three", "Six.", [], "stop")


@pytest.mark.parametrize(("kind", "legs"), [(Scripted, 8), (WithoutGuides, 5)])
def test_a_budget_gives_way_to_a_model_that_reopens_for_ever(kind, legs):
    scripts = ["<|channel>thought\nOne two three"] * legs
    turn, _ = model("gemma4").play(*scripts, kind=kind, **budget(4))
    assert turn.result.reasoning.endswith("three") and turn.result.finish_reason == "stop"


def test_a_model_that_names_no_tool_calls_the_first():
    request = FORCED | {"tools": [TIDE, OTHER], "kind": WithoutGrammars}
    text, finish_reason, _ = play("", "", "{}", **request)
    assert (text, finish_reason) == (CALL + "{}}\n</tool_call>", "tool_calls")


def test_a_call_whose_arguments_run_out_of_room_is_not_closed():
    text, finish_reason, _ = play("", '{"port": "' + "far " * 600, kind=WithoutGrammars, **FORCED)
    assert text.startswith(CALL) and "</tool_call>" not in text
    assert finish_reason == "length"


@pytest.mark.parametrize(("fields", "param"), [(GUIDED, "guide"), (FORCED, "tools")])
def test_a_refused_schema_is_blamed_on_the_field_that_holds_it(fields, param):
    with pytest.raises(RequestError) as refusal:
        play(kind=WithoutGuides, **fields)
    assert refusal.value.param == param


def test_closing_a_turn_closes_its_leg():
    qwen = model("qwen3")
    engine = Scripted(qwen.encoder, ["<think>\n" + THOUGHT])

    async def leave_early():
        context = RequestContext(split=SplitContext(request_id="", received_at=0), **budget(50))
        plan = await qwen.planner(engine).plan(context, qwen.encoder.encode(qwen.family.headers[0]))
        await anext(plan.outputs)
        await plan.outputs.aclose()
        assert (len(engine.legs), engine.open_legs) == (1, 0)

    asyncio.run(leave_early())
