"""A family is learned from a template that nobody has seen, and kept only as far as it is right."""

import dataclasses
import json
import logging

import pytest

from tests import assets
from tests.chat.support import call, checkpoint, result, say
from tests.families.models import collected, served, stand_in
from tests.families.test_round_trips import QUESTION, TOOLS, VALUES, parts
from thinksplit import SetupError, Splitter
from thinksplit.checkpoint import Checkpoint
from thinksplit.families import BUILT_IN
from thinksplit.families.files import read_family, write_family

THINKS = "{% if m.reasoning_content %}<muse>{{ m.reasoning_content }}</muse>{% endif %}"
EACH_CALL = "{% for c in m.tool_calls %}{% set f = c.function %}"
EACH_VALUE = (
    "{% for k, raw in f.arguments.items() %}{% set v = raw if raw is string else raw | tojson %}"
)
END = "{% endfor %}"
COMMA = "{{ ', ' if not loop.last }}"
ARGUMENTS = "{{ f.arguments | tojson }}"
CALLS = {
    "other keys": f"<|do|>[{EACH_CALL}"
    f"{{{{ {{'ref_id': c.id, 'fn': f.name, 'with': f.arguments}} | tojson }}}}{COMMA}{END}]<|did|>",
    "arguments first": f"{EACH_CALL}<use>"
    f"{{{{ {{'input': f.arguments, 'tool': f.name}} | tojson(indent=2) }}}}</use>{END}",
    "the name as a key": f"{EACH_CALL}<use>{{{{ {{f.name: f.arguments}} | tojson }}}}</use>{END}",
    "JSON in two pairs of tags": f"<uses>{EACH_CALL}<use>\n"
    f"{{{{ f | tojson }}}}\n</use>{END}</uses>",
    "JSON in lines": f"<uses>\n{EACH_CALL}{{{{ f | tojson }}}}\n{END}</uses>",
    "an id before the name": f"{EACH_CALL}<|do|>{{{{ c.id }}}}<|is|>{{{{ f.name }}}}<|on|>"
    f"{ARGUMENTS}<|did|>{END}",
    "an id after the name": f'{EACH_CALL}<use name="{{{{ f.name }}}}" id="{{{{ c.id }}}}">'
    f"{ARGUMENTS}</use>{END}",
    "a number before the name": f'{EACH_CALL}<use n="{{{{ loop.index }}}}" of="{{{{ f.name }}}}">'
    f"{ARGUMENTS}</use>{END}",
    "an id that holds the name": f"{EACH_CALL}<|do|>tools.{{{{ f.name }}}}:{{{{ loop.index0 }}}}"
    f"<|on|>{ARGUMENTS}<|did|>{END}",
    "plain words": f"{EACH_CALL}\nAction: {{{{ f.name }}}}\nAction Input: {ARGUMENTS}\n{END}",
    "a fence": f"{EACH_CALL}<|do|>{{{{ f.name }}}}\n```json\n{ARGUMENTS}\n```<|did|>{END}",
    "Python in lines": f"<uses>{EACH_CALL}{{{{ f.name }}}}({EACH_VALUE}"
    f"{{{{ k }}}}={{{{ raw | tojson }}}}{COMMA}{END})\n{END}</uses>",
    "double brackets": f"{EACH_CALL}[[CALL {{{{ f.name }}}}]]{ARGUMENTS}[[/CALL]]{END}",
    "tags": f"{EACH_CALL}[USE]{{{{ f.name }}}}{EACH_VALUE}[KEY]{{{{ k }}}}[VALUE]{{{{ v }}}}"
    f"[/VALUE]{END}[/USE]{END}",
    "attributes that vary": f'{EACH_CALL}<use of="{{{{ f.name }}}}" n="{{{{ loop.index }}}}">'
    f'{EACH_VALUE}<arg key="{{{{ k }}}}" kind="{{{{ "string" if raw is string else "boolean" '
    'if raw is boolean else "number" if raw is number else "object" if raw is mapping else "null" '
    f'if raw is none else "array" }}}}">{{{{ v }}}}</arg>{END}</use>{END}',
    "CDATA": f'{EACH_CALL}<use of="{{{{ f.name }}}}">{EACH_VALUE}<arg key="{{{{ k }}}}">'
    f"{{{{ '<![CDATA[' ~ v ~ ']]>' if raw is string else v }}}}</arg>{END}</use>{END}",
    "elements with JSON inside": f'{EACH_CALL}<use of="{{{{ f.name }}}}">{EACH_VALUE}'
    f"<{{{{ k }}}}>{{{{ v }}}}</{{{{ k }}}}>{END}</use>{END}",
}
ESCAPES_VALUES = CALLS["tags"].replace("{{ v }}", "{{ v | e }}")


def template(calls, thinks=THINKS, header="<|bot|>", end="<|over|>"):
    return (
        "{% if tools %}<|tools|>{{ tools | tojson }}{% endif %}{% for m in messages %}"
        f"{{% if m.role == 'assistant' %}}{header}{thinks}{{{{ m.content or '' }}}}"
        f"{{% if m.tool_calls %}}{calls}{{% endif %}}"
        f"{{% else %}}<|from|>{{{{ m.role }}}}: {{{{ m.content }}}}{{% endif %}}{end}{END}"
        f"{{% if add_generation_prompt %}}{header}{{% endif %}}"
    )


def after_question(model, output):
    output_ids = model.encoder.encode_piece(output)
    return parts(model.splitter.split(model.prompt_ids(QUESTION), output_ids, tools=TOOLS))


def split_back(model, *calls, content=None):
    made = [call(f"call_{n}", arguments, name) for n, (name, arguments) in enumerate(calls)]
    message = say("assistant", content, reasoning_content="So.", tool_calls=made)
    return model.splitter.split(*model.generation(QUESTION, message, TOOLS), tools=TOOLS)


@pytest.mark.parametrize("shape", CALLS)
def test_a_syntax_is_learned(shape, log):
    model = served(stand_in(template(CALLS[shape])))
    [record] = log.records
    assert (record.levelno, model.splitter.family.name) == (logging.INFO, "learned")
    assert "reasoning '<muse>...</muse>', calls " in record.getMessage()
    calls = [("save", arguments) for arguments in VALUES.values()]
    answer = split_back(model, *calls, content="Here.")
    assert (parts(answer), answer.repairs) == (("So.", "Here.", calls), ())


@pytest.mark.parametrize("shape", CALLS)
def test_a_learned_family_can_be_kept_as_a_file(shape, tmp_path, log):
    files = stand_in(template(CALLS[shape]))
    learned = Splitter(files).family
    (path := tmp_path / "kept.yaml").write_text(write_family(learned), encoding="utf-8")
    assert Splitter(files, path).family == learned
    assert [record.levelno for record in log.records] == [logging.INFO] * 2


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_built_in_family_can_be_kept_as_a_file_and_passes_its_trial(name, tmp_path, log):
    (path := tmp_path / "kept.yaml").write_text(write_family(BUILT_IN[name]), encoding="utf-8")
    kept = Splitter(stand_in(""), path).family
    assert list(kept.markers()) == list(BUILT_IN[name].markers())
    assert (kept.calls, kept.messages) == (BUILT_IN[name].calls, BUILT_IN[name].messages)
    assert [record.levelno for record in log.records] == [logging.INFO]


def test_a_series_of_messages_is_learned():
    thinks = "{% if m.reasoning_content %}<|aside|>{{ m.reasoning_content }}<|next|><|bot|>"
    thinks += "{% endif %}{% if m.content %}<|aloud|>{% endif %}"
    calls = "{{ '<|next|><|bot|>' if m.content }}"
    calls += f"{EACH_CALL} for={{{{ f.name }}}}<|args|>{ARGUMENTS}"
    calls += f"{{{{ '<|next|><|bot|>' if not loop.last }}}}{END}"
    model = served(stand_in(template(calls, thinks)))
    assert model.splitter.family.messages.call == " for={name}<|args|>"
    calls = [("save", VALUES["nesting"]), ("save_copy", {})]
    assert parts(split_back(model, *calls)) == ("So.", "", calls)
    assert parts(split_back(model, content="Yes.")) == ("So.", "Yes.", [])


def test_learning_works_on_a_real_vocabulary_without_the_markers():
    files = dataclasses.replace(checkpoint("qwen3"), chat_template=template(CALLS["CDATA"]))
    model = served(files)
    output = '<muse>So.</muse><use of="save"></use>'
    assert after_question(model, output) == ("So.", "", [("save", {})])


def test_reasoning_alone_is_kept_if_calls_do_not_come_back(log):
    splitter = Splitter(stand_in(template(ESCAPES_VALUES)))
    assert splitter.family.reasoning.open == "<muse>"
    assert not splitter.family.calls_tools
    assert log.record_tuples == [("thinksplit", logging.WARNING, splitter.why)]
    assert "Calls are returned as content" in splitter.why
    assert "an argument with quotes" in splitter.why


def test_with_nothing_that_comes_back_the_model_is_plain(log):
    splitter = Splitter(stand_in(template(ESCAPES_VALUES, thinks="")))
    assert splitter.family.name == "plain"
    assert log.record_tuples == [("thinksplit", logging.WARNING, splitter.why)]


def test_a_family_whose_markers_a_template_has_is_not_taken_on_trust():
    splitter = Splitter(stand_in(collected()["meetkai-functionary-medium-v3.2"]))
    assert splitter.family.name == "learned"
    assert "llama3, whose markers it has, misreads an answer" in splitter.why


def test_a_known_family_that_misreads_only_awkward_values_stays_with_a_warning(log):
    calls = f"[{EACH_CALL}{{{{ f.name }}}}({EACH_VALUE}{{{{ k }}}}='{{{{ v | e }}}}'{COMMA}{END})"
    header = "<|start_header_id|>assistant<|end_header_id|>"
    splitter = Splitter(stand_in(template(f"{calls}{COMMA}{END}]", "", header, "<|eot_id|>")))
    assert splitter.family.name == "llama3"
    assert log.record_tuples == [("thinksplit", logging.WARNING, splitter.why)]
    assert "misreads an argument with quotes" in splitter.why


def test_a_known_family_gains_the_reasoning_that_its_prompt_opens():
    source = assets.template("llama3_1") + "{% if add_generation_prompt %}<think>{% endif %}"
    model = served(dataclasses.replace(checkpoint("llama3"), chat_template=source))
    assert model.splitter.family.calls == BUILT_IN["llama3"].calls
    output_ids = model.encoder.encode_piece("So.</think>Yes.")
    assert parts(model.splitter.split(model.prompt_ids(QUESTION), output_ids)) == (
        "So.",
        "Yes.",
        [],
    )


@pytest.mark.parametrize(
    ("opener", "closer"),
    [("<scratchpad>\n", "</scratchpad>"), ("<|think_start|>", "<|think_end|>")],
)
def test_reasoning_that_only_the_prompt_opens(opener, closer):
    files = stand_in(template(CALLS["tags"], "") + f"{{{{ {opener!r} if add_generation_prompt }}}}")
    files.tokenizer.add_special_tokens(["<|think_end|>"])
    assert after_question(served(files), f"So.{closer}Yes.") == ("So.", "Yes.", [])


@pytest.mark.parametrize(
    ("addition", "sign"),
    [
        ("{{ '<judge>' if add_generation_prompt }}", "the prompt ends in '<judge>'"),
        ("{{ 'Deeply: ' if enable_thinking and add_generation_prompt }}", "a switch for thinking"),
    ],
)
def test_a_sign_of_reasoning_that_is_not_shown_gets_a_warning(addition, sign):
    splitter = Splitter(stand_in(template(CALLS["tags"], thinks="") + addition))
    assert splitter.family.calls_tools
    assert not splitter.is_known
    assert sign in splitter.why


def test_reasoning_in_a_field_of_the_templates_own_and_an_answer_that_it_only_cuts_off():
    thinks = THINKS.replace("reasoning_content", "analysis") + "{% set _ = '</answer>' %}"
    model = served(stand_in(template(CALLS["tags"], thinks)))
    output = "<muse>So.</muse>\n<answer>\nYes.\n</answer>"
    assert after_question(model, output) == ("So.", "Yes.", [])


def test_a_template_that_nests_too_deeply_leaves_the_library_plain():
    files = dataclasses.replace(stand_in(""), chat_template="{{ " + "a + " * 2000 + "a }}")
    assert Splitter(files).family.name == "plain"


def test_a_call_whose_closer_ends_the_turn_needs_no_repair():
    files = stand_in(template(CALLS["other keys"]))
    ends = {"eos_token_id": files.tokenizer.token_to_id("<|did|>")}
    answer = split_back(served(dataclasses.replace(files, generation_config=ends)), ("save", {}))
    assert (parts(answer), answer.repairs) == (("So.", "", [("save", {})]), ())


def test_earlier_calls_are_written_by_any_family_file(tmp_path):
    text = "version: 1\nheaders: ['<|bot|>']\ncalls:\n- {grammar: bare_keys, call_open: '<|do|>', "
    (path := tmp_path / "mine.yaml").write_text(text + "call_close: '<|did|>', quote: '~~'}")
    files = stand_in(template(""))
    model = served(files, path)
    history = [*QUESTION, say("assistant", None, tool_calls=[call("1", {"a": "b"}, "save")])]
    prompt = model.template.render([*history, result("1", "Saved")], tools=TOOLS)
    assert "<|bot|><|do|>save{a:~~b~~}<|did|><|over|>" in prompt.text


@pytest.mark.parametrize("layout", ["list", "files"])
def test_the_template_for_tool_use_is_used_with_tools(layout, tmp_path):
    default = assets.template("smollm2")
    for_tools = collected()["NousResearch-Hermes-3-Llama-3.1-8B-tool_use"]
    (tmp_path / "tokenizer.json").symlink_to(assets.vocabulary("smollm2") / "tokenizer.json")
    settings = {"bos_token": "<|endoftext|>", "eos_token": "<|im_end|>"}
    if layout == "list":
        named = {"default": default, "tool_use": for_tools}
        settings["chat_template"] = [{"name": name, "template": it} for name, it in named.items()]
    else:
        (tmp_path / "chat_template.jinja").write_text(default)
        (tmp_path / "additional_chat_templates").mkdir()
        (tmp_path / "additional_chat_templates" / "tool_use.jinja").write_text(for_tools)
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    files = Checkpoint.open(tmp_path)
    both, only_default, only_tools = (
        served(dataclasses.replace(files, chat_template=source)).template
        for source in (files.chat_template, default, for_tools)
    )
    assert Splitter(files).family.name == "hermes"
    calling = say("assistant", None, tool_calls=[call("1", {"text": "b"}, "save")])
    history = [*QUESTION, calling, result("1", "Saved")]
    assert both.render(QUESTION) == only_default.render(QUESTION)
    assert both.render(history, tools=TOOLS) == only_tools.render(history, tools=TOOLS)
    assert '<tool_call>\n{"name": "save", "arguments": {"text": "b"}}' in both.render(history).text


def test_a_family_file_that_loses_every_call_is_refused(tmp_path):
    path = tmp_path / "mine.yaml"
    path.write_text("version: 1\nturn_ends: ['<c>']\ncalls:\n- {grammar: json, open: '<c>'}")
    assert read_family(path)
    with pytest.raises(SetupError, match=r"mine\.yaml: the family does not read back a call"):
        Splitter(stand_in(""), path)


def test_a_family_file_that_loses_some_calls_gets_a_warning(tmp_path, log):
    path = tmp_path / "mine.yaml"
    path.write_text("version: 1\ncalls:\n- {grammar: bare_keys, call_open: '<c>', quote: '```'}")
    splitter = Splitter(stand_in(""), path)
    assert log.record_tuples == [("thinksplit", logging.WARNING, splitter.why)]
    assert "an argument with markup" in splitter.why


@pytest.mark.parametrize(("family", "count"), [("plain", 1), ("qwen3", 0)])
def test_hidden_reasoning_warns_once_where_none_is_told_apart(family, count, log):
    splitter = Splitter(stand_in(""), family, logs_family=False)
    for format in ("separate", "hidden", "hidden"):
        splitter.split([], [], reasoning_format=format)
    assert len(log.messages) == count
    assert all('"hidden" is accepted but not applied: family plain' in it for it in log.messages)
