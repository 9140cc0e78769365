"""When the grammar of calls binds, and when the model goes on without a mask."""

import asyncio
import threading

import pytest

from tests.core.writing import write_turn
from tests.engines.steering import Scripted, WithoutGrammars, WithoutGuides, model
from tests.server.recordings import TIDE_TIMES
from thinksplit.call_grammar.calls import CallGrammars
from thinksplit.errors import GenerationError, RequestError
from thinksplit.split.syntax import Call

OBAN, WRONG = ("tide_times", {"port": "Oban"}), ("tides", {"harbour": 7})
LAX, STRICT = (
    {"type": "function", "function": TIDE_TIMES | {"strict": it}} for it in (False, True)
)
OTHER = {"type": "function", "function": {"name": "other"}}
FAMILIES = ["qwen3", "qwen3_5", "gpt_oss", "gemma4", "deepseek_v4", "mistral", "llama3"]
FAMILIES += ["attributes", "recipients", "id_first", "bare_recipients", "other_keys", "lines"]
every_family = pytest.mark.parametrize("family", FAMILIES)


def call_of(family, call):
    return model(family).family.write_calls([Call(*call)])


class Reciting(Scripted):
    """It has one text for its free legs, and one for those under a grammar. It goes on in each."""

    def script(self, generation):
        said, ids = generation.continued_ids, self.encode(self.texts[bool(generation.grammar)])
        return ids[max(n for n in range(len(ids) + 1) if not n or said[-n:] == ids[:n]) :]


def play(family, free, held="", tools=(STRICT,), **request):
    subject = model(family)
    engine = Reciting(subject.encoder, [free, held or call_of(family, OBAN)])
    turn = asyncio.run(subject.answer(subject.planner(engine), tools=tools, **request))
    return turn, engine


def thought_of(family):
    return "Hm." if model(family).family.reasons else ""


@every_family
@pytest.mark.parametrize("prose", ["", "Let me look.\n"])
def test_a_strict_call_is_written_again_under_the_grammar(family, prose):
    wrong = (OBAN[0], WRONG[1]) if family == "llama3" else WRONG
    free = write_turn(model(family).family, thought_of(family), prose, [wrong])
    turn, engine = play(family, free)
    assert turn.parts == (thought_of(family), prose.strip(), [OBAN], "tool_calls")
    assert (engine.masks, turn.result.repairs, turn.unenforced) == ([None, "grammar"], (), "")


@every_family
@pytest.mark.parametrize("choice", ["required", {"function": {"name": "tide_times"}}], ids=str)
def test_a_forced_call_takes_at_most_two_legs(family, choice):
    thought = thought_of(family)
    free = write_turn(model(family).family, thought, "No need.", [])
    turn, engine = play(family, free, tools=[OTHER, LAX], tool_choice=choice)
    assert turn.parts == (thought, "", [OBAN], "tool_calls")
    assert engine.masks == [None] * bool(thought) + ["grammar"]
    assert ('"other"' in engine.legs[-1].grammar) == (choice == "required")


@pytest.mark.parametrize("family", ["qwen3", "gpt_oss", "gemma4", "deepseek_v4", "mistral"])
@pytest.mark.parametrize("choice", ["auto", "required"])
def test_legs_end_by_themselves_where_the_markers_are_tokens(family, choice):
    free = write_turn(model(family).family, "Hm.", "", [WRONG])
    _, engine = play(family, free, tool_choice=choice)
    assert engine.aborts == 0


def test_a_forced_call_closes_the_answer_that_the_prompt_has_opened():
    tail = "<|open|>response<|sep|>"
    turn, _ = play("attributes", "", tail=tail, tool_choice="required")
    assert turn.text.startswith("<|close|>response<|sep|><|open|>tools") and turn.calls == [OBAN]


@pytest.mark.parametrize(
    ("tools", "sampling", "masks"),
    [
        ([LAX], {}, [None]),
        ([LAX], {"strict_tools": "always"}, [None, "grammar"]),
        ([OTHER, STRICT], {}, [None, "grammar"]),
    ],
)
def test_under_auto_it_binds_if_a_tool_is_strict_or_the_operator_says_so(tools, sampling, masks):
    turn, engine = play("qwen3", call_of("qwen3", OBAN), tools=tools, sampling=sampling)
    assert (turn.calls, engine.masks) == ([OBAN], masks)


QUOTED = {
    "reasoning": "<think>\nI could write {} but will not.\n</think>\n\nNo.",
    "fence": "Like so:\n```\n{}\n```\nThat is all.",
    "inline code": "It starts with `{}` and so on.",
}


@pytest.mark.parametrize("family", ["qwen3", "qwen3_5", "deepseek_v4"])
@pytest.mark.parametrize("place", QUOTED)
@pytest.mark.parametrize("calls_later", [False, True])
def test_an_opener_that_is_only_quoted_binds_nothing(family, place, calls_later):
    quoted = QUOTED[place].format(call_of(family, WRONG))
    turn, engine = play(family, quoted + f"\n{call_of(family, WRONG)}" * calls_later)
    assert turn.text.startswith(quoted)
    assert turn.calls == [OBAN] * calls_later
    assert [mask for mask in engine.masks if mask] == ["grammar"] * calls_later


@pytest.mark.parametrize(
    ("free", "reasoning", "content"),
    [
        ("<think>\nHm.\n{}", "Hm.", ""),
        ("<think>\nHm.\n{}\n</think>\n", "Hm.", ""),
        ("Here:\n```\n{}", "", "Here:\n```"),
    ],
)
def test_a_draft_on_which_the_turn_ends_is_a_call_and_is_held(free, reasoning, content):
    turn, _ = play("qwen3", free.format(call_of("qwen3", WRONG)))
    assert turn.parts == (reasoning, content, [OBAN], "tool_calls")


@pytest.mark.parametrize(
    ("family", "prose", "opener"),
    [("llama3", "Let me look.", "<|python_tag|>"), ("qwen3", "a <", ""), ("mistral", "See [", "")],
)
def test_a_call_in_the_middle_of_a_line_stays_a_call(family, prose, opener):
    turn, _ = play(family, prose + opener + call_of(family, (OBAN[0], WRONG[1])))
    assert turn.parts == ("", prose, [OBAN], "tool_calls")
    assert play(family, "", tail=f"\n{prose}", tool_choice="required")[0].calls == [OBAN]


@pytest.mark.parametrize(
    ("family", "before"),
    [("deepseek_v4", "```\n{}```\n"), ("other_keys", "```\n<|START_ACTION|>\n")],
)
def test_a_call_right_after_a_draft_is_held(family, before):
    wrong = call_of(family, (OBAN[0], WRONG[1]))
    turn, _ = play(family, before.format(wrong) + wrong)
    assert turn.calls == [OBAN]


def test_a_model_that_repeats_what_is_taken_back_comes_to_an_end():
    free = "`[THINK]" + call_of("mistral", OBAN)
    _, engine = play("mistral", free, sampling={"thinking_token_budget": 1, "max_tokens": 20})
    assert len(engine.legs) < 20


def test_a_call_without_its_wrapper_is_held():
    turn, _ = play("qwen3_5", "Well.\n<function=tide_times>\n<parameter=port>\nWick")
    assert turn.parts == ("", "Well.", [OBAN], "tool_calls")


def test_an_answer_in_json_is_no_call_in_a_syntax_without_markers():
    turn, engine = play("llama3", '{"name": "Oban", "tide": "high"}')
    assert (turn.result.content, engine.masks) == ('{"name": "Oban", "tide": "high"}', [None])


def test_text_in_the_same_token_as_an_opener_is_kept():
    subject = model("deepseek_v4")
    assert len(subject.encoder.encode_piece(".<")) == 1
    turn, _ = play("deepseek_v4", "Let me look." + call_of("deepseek_v4", WRONG))
    assert turn.parts == ("", "Let me look.", [OBAN], "tool_calls")


@pytest.mark.parametrize(
    ("tail", "rest", "masks"),
    [
        ("<tool_call>", '\n{"name": "tide_times", "arguments": {"port": "Oban"}}', ["grammar"]),
        ('<tool_call>\n{"name": "tide_times", "arguments": {', '"port": "Oban"}}', [None]),
    ],
)
def test_a_call_that_the_prompt_begins_is_held_only_if_it_has_no_name_yet(tail, rest, masks):
    turn, engine = play("qwen3", rest, rest, tail=f"\n{tail}")
    assert (turn.calls, engine.masks) == ([OBAN], masks)


def test_a_format_binds_an_answer_and_the_grammar_a_call():
    guided = {"sampling": {"guide": {"kind": "json_object"}}}
    turn, engine = play("qwen3", "<think>\nHm.\n</think>\n\n" + call_of("qwen3", WRONG), **guided)
    assert (turn.parts, engine.masks) == (("Hm.", "", [OBAN], "tool_calls"), [None, "grammar"])
    turn, engine = model("qwen3").play("Well", "{}", tools=[STRICT], **guided)
    assert (turn.text, engine.masks) == ("{}", [None, "json_object"])


def allowed(mode):
    tools = [{"type": "function", "function": {"name": "tide_times"}}]
    return {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": tools}}


@pytest.mark.parametrize("mode", ["auto", "required"])
def test_allowed_tools_narrows_the_grammar(mode):
    free = call_of("qwen3", ("other", {}))
    turn, engine = play("qwen3", free, tools=[OTHER, LAX], tool_choice=allowed(mode))
    assert turn.calls == [OBAN] and '"other"' not in engine.legs[-1].grammar


def test_allowed_tools_is_refused_where_it_cannot_be_enforced():
    with pytest.raises(RequestError, match="allowed_tools cannot be enforced"):
        model("qwen3").play(kind=WithoutGrammars, tools=[OTHER, LAX], tool_choice=allowed("auto"))


@pytest.mark.parametrize(
    ("family", "call"),
    [(name, None) for name in ("llama3", "deepseek_v4", "qwen3")]
    + [("qwen3_5", "<function=tide_times>\n</function>")],
)
def test_under_none_a_call_is_taken_back(family, call):
    scripts = call or call_of(family, OBAN), "At", " noon."
    turn, engine = model(family).play(*scripts, tools=[LAX], tool_choice="none")
    assert (turn.text, engine.masks) == ("At noon.", [None, "regex", None])


def test_under_none_gpt_oss_is_led_to_its_answer():
    free = write_turn(model("gpt_oss").family, "Hm.", "", [OBAN])
    turn, _ = model("gpt_oss").play(free, "At noon.", tools=[LAX], tool_choice="none")
    assert turn.parts == ("Hm.", "At noon.", [], "stop")


@pytest.mark.parametrize(
    "fields", [{"kind": WithoutGuides}, {"sampling": {"min_tokens": 2}}], ids=str
)
def test_a_strict_tool_that_cannot_be_held_is_served_and_named(fields, log):
    turn, engine = model("qwen3").play(call_of("qwen3", WRONG), tools=[OTHER, STRICT], **fields)
    assert (turn.calls, engine.masks, turn.unenforced) == ([WRONG], [None], "tide_times#")
    assert "tide_times#" in log.text


def test_a_call_goes_on_if_its_matcher_fails(log):
    scripts = "<tool_call>", GenerationError("out of fuel"), '{"name": "other"}'
    turn, engine = model("qwen3").play(*scripts, tools=[OTHER, STRICT])
    assert (turn.calls, engine.masks) == ([("other", {})], [None, "grammar", None])
    assert "without its grammar: out of fuel" in log.text


def test_the_list_of_what_is_not_enforced_fits_a_header():
    unique = {"type": "array", "uniqueItems": True}
    schema = {"properties": {f"é\r\n{n}": unique for n in range(200)}}
    tool = {"type": "function", "function": {"name": "a\nb", "strict": True, "parameters": schema}}
    turn, _ = model("qwen3").play("Hi", tools=[tool])
    assert turn.unenforced.startswith("a%0Ab#/properties/%C3%A9%0D%0A0/uniqueItems, ")
    assert turn.unenforced.endswith(" more") and len(turn.unenforced) < 1200


def test_guides_and_grammars_are_compiled_once_and_off_the_loop(monkeypatch):
    threads, compile_grammar = [], CallGrammars.compile

    def noting_compile(*arguments):
        threads.append(threading.current_thread())
        return compile_grammar(*arguments)

    class Noting(Reciting):
        def check(self, sampling, guide):
            if guide and guide.source in ("a", "b"):
                threads.append(threading.current_thread())
                if guide.source == "b":
                    raise RequestError("it does not compile", param="guide")

    async def ask_often():
        qwen = model("qwen3")
        planner = qwen.planner(Noting(qwen.encoder, ["Hi", ""]))
        guides = ({"guide": {"kind": "regex", "source": source}} for source in "ababab")
        turns = (qwen.answer(planner, sampling=guide, tools=[STRICT]) for guide in guides)
        return await asyncio.gather(*turns, return_exceptions=True)

    monkeypatch.setattr(CallGrammars, "compile", noting_compile)
    turns = asyncio.run(ask_often())
    assert len(threads) == 3 and threading.current_thread() not in threads
    assert [getattr(each, "param", None) for each in turns] == [None, "guide"] * 3
    assert [each.text for each in turns[::2]] == ["Hi"] * 3
