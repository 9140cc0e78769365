"""What is particular to the rarer shapes of turns and calls."""

import pytest

from tests import assets
from tests.core.models import Model, model, tool
from thinksplit.split.syntax import Call

TOOLS = [tool("save", text="string", count="integer", items="array", meta="object"), tool("user")]
OBAN = ("save", {"text": "Oban"})
M3 = "]<]minimax[>["


def described(tmp_path, text):
    (path := tmp_path / "mine.yaml").write_text(f"version: 1\nextends: plain\n{text}")
    return Model(assets.vocabulary("smollm2"), path)


@pytest.mark.parametrize(
    ("syntax", "output"),
    [
        ('json, call_open: "<c>\\n", call_close: "\\n</c>"', "<c>\nJSON\n</c>\n<c>\nJSON\n</c>"),
        ("json, call_open: <c>, call_close: </c>, in_list: true", "<c>[JSON, JSON]</c>"),
        (
            "json, open: <s>, close: </s>, call_open: <c>, call_close: </c>",
            "<s><c> JSON</c> <c>JSON </c></s>",
        ),
        (
            "python, call_open: <c>, call_close: </c>",
            "<c>[save(text='Oban')]</c><c>save(text='Oban')</c>",
        ),
    ],
)
def test_json_and_python_may_have_markers_around_each_call(tmp_path, syntax, output):
    subject = described(tmp_path, f"calls: [{{grammar: {syntax}}}]")
    output = output.replace("JSON", '{"name": "save", "arguments": {"text": "Oban"}}')
    outcome = subject.split(output, tools=TOOLS)
    assert (outcome.parts, outcome.repairs) == (("", "", [OBAN, OBAN]), ())


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("<![CDATA[a</param></function>]]>", "a</param></function>"),
        ("<![CDATA[a[b[0]]> 1\n]]>", "a[b[0]]> 1\n"),
        ("<![CDATA[a]]]]><![CDATA[>b]]>", "a]]>b"),
        ("see <![CDATA[a]]>", "see <![CDATA[a]]>"),
    ],
)
def test_cdata(written, value):
    output = f'<function name="save"><param name="text">{written}</param></function>'
    assert model("cdata").split(output, tools=TOOLS).parts == ("", "", [("save", {"text": value})])


def test_a_value_in_cdata_has_the_type_of_its_schema():
    output = '<function name="save"><param name="items"><![CDATA[["<"]]]></param></function>'
    assert model("cdata").split(output, tools=TOOLS).parts[2] == [("save", {"items": ["<"]})]


def test_cdata_keeps_a_value_that_holds_its_closer_and_needs_no_closer_of_the_value():
    subject, call = (
        model("cdata"),
        ("save", {"text": ']]></param></function><function name="user">'}),
    )
    assert subject.split(subject.family.write_calls([Call(*call)]), tools=TOOLS).parts[2] == [call]
    output = '<function name="save"><param name="text"><![CDATA[Oban]]></function> Done'
    assert subject.split(output, tools=TOOLS).parts == ("", "Done", [OBAN])


def test_a_call_on_the_next_line_needs_no_offered_name():
    output = '<function_calls>save(text="Oban")\nother(x="b")</function_calls>'
    assert model("lines").split(output, tools=TOOLS).parts[2] == [OBAN, ("other", {"x": "b"})]


@pytest.mark.parametrize(
    "syntax",
    [
        'tags, call_open: "<f=", name_close: ">\\n", call_close: "</f>", key_open: "<p=", '
        'key_close: ">\\n", value_close: "\\n</p>", value_newlines: true',
        'json, open: "### Call:\\n"',
        "json, open: <s>, close: </s>, call_open: <c>, call_close: </c>, in_list: true",
        "python, open: <s>, close: </s>, call_open: <c>, call_close: </c>",
    ],
)
def test_spellings_of_the_first_release_pass_their_trial(tmp_path, syntax):
    subject = described(tmp_path, f"other_headers: ['###']\ncalls: [{{grammar: {syntax}}}]")
    assert subject.splitter.is_known, subject.splitter.why


def test_a_written_type_decides_and_not_the_schema():
    subject = model("attributes")
    call = ("save", {"count": "7", "text": 7})
    assert subject.split(subject.family.write_calls([Call(*call)]), tools=TOOLS).parts[2] == [call]


@pytest.mark.parametrize(("written", "is_kept"), [("call_a1", True), ("0", False), ("", False)])
def test_an_id_before_the_name_is_returned_unless_it_is_no_more_than_a_position(written, is_kept):
    subject = model("id_first")
    output = subject.family.write_calls([Call(*OBAN, written)])
    [call] = subject.splitter.split([], subject.encode(output), tools=TOOLS).tool_calls
    assert call.id == written if is_kept else len(call.id) > 20


def test_a_name_as_a_key_may_slip_into_the_usual_shape():
    output = '<|tools_prefix|>[{"user": {}}, {"name": "save", "arguments": {"text": "Oban"}}]'
    assert model("apertus", "smollm2").split(output, tools=TOOLS).parts[2] == [("user", {}), OBAN]


def test_a_tool_may_have_the_name_of_a_recipient():
    subject = model("recipients")
    output = subject.family.write_calls([Call("user", {})])
    assert subject.split(output, tools=TOOLS).parts == ("", "", [("user", {})])
    assert subject.split(" to=user<|message|>Hi", tools=TOOLS).parts == ("", "Hi", [])


def test_a_message_to_a_tool_may_hold_only_its_arguments():
    output = ' to=save<|message|>{"text": "Oban"}'
    assert model("recipients").split(output, tools=TOOLS).parts == ("", "", [OBAN])


def test_the_end_of_a_message_ends_its_damaged_call():
    call = 'save<|content_invoke_tool_json|>{"name":"save","args":{"text":"Oban"}'
    output = f"{call}<|end_message|><|message_model|><|content_text|>Done"
    outcome = model("bare_recipients").split(output, tools=TOOLS)
    assert (outcome.parts, outcome.repairs) == (("", "Done", [OBAN]), ("bracket",))


@pytest.mark.parametrize("family", ["recipients", "id_first", "bare_recipients"])
def test_a_message_without_a_head_is_the_answer(family):
    subject = model(family)
    assert subject.split("Just [so], no more.", tools=TOOLS).content == "Just [so], no more."
    before_head = f"你好。 {subject.family.messages.reasoning}So"
    if family != "recipients":  # Its heads start with ordinary text.
        assert subject.split(before_head, tools=TOOLS).parts == ("So", "你好。 ", [])


@pytest.mark.parametrize(
    ("elements", "arguments"),
    [
        ("<items></items><meta></meta><text></text>", {"items": [], "meta": {}, "text": ""}),
        ("<items>\n<item>1</item>\n<item>a</item>\n</items>", {"items": [1, "a"]}),
        ("<meta><item>true</item></meta>", {"meta": {"item": True}}),
        ("<items>[1, 2]</items>", {"items": [1, 2]}),
        ("<text>007</text><count>7</count>", {"text": "007", "count": 7}),
    ],
)
def test_elements(elements, arguments):
    output = f'<tool_call><invoke name="save">{elements}</invoke></tool_call>'.replace(
        "<", M3 + "<"
    )
    outcome = model("minimax_m3", "smollm2").split(output, tools=TOOLS)
    assert outcome.parts == ("", "", [("save", arguments)])


@pytest.mark.parametrize("closer", ["", "</txet>"])
def test_an_element_ends_at_the_next_prefixed_tag(closer):
    calls = f'<invoke name="save"><text>Oban{closer}</invoke><invoke name="user"></invoke>'
    output = f"<tool_call>{calls}</tool_call>".replace("<", M3 + "<") + "Done"
    outcome = model("minimax_m3", "smollm2").split(output, tools=TOOLS)
    assert (outcome.parts, outcome.repairs) == (("", "Done", [OBAN, ("user", {})]), ("tag",))


def test_elements_of_any_depth_raise_nothing():
    output = f'{M3}<tool_call>{M3}<invoke name="save">' + f"{M3}<meta>" * 1200
    subject = model("minimax_m3", "smollm2")
    assert subject.splitter.split([], subject.encode(output), "length", tools=TOOLS).tool_calls


def test_newlines_beside_the_markers_of_an_answer_are_framing(tmp_path):
    subject = described(tmp_path, 'answer: {open: "<say>\\n", close: "\\n</say>"}')
    assert subject.split("<say>\n a\n\nb\n</say>\n").content == " a\n\nb"
    assert subject.split("<say>\na\n", ended="length").content == "a\n"
    assert subject.split("<say>\na\n", reasoning_format="raw").content == "<say>\na\n"
