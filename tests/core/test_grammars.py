"""What is particular to each grammar of calls, malformed output above all."""

import json

import pytest

from tests.core.models import model, tool
from tests.core.writing import write_calls

TOOLS = [tool("f", a="string", n="integer"), tool("g")]
F, G = ("f", {"a": "x"}), ("g", {})


def check(family, output, content, calls, ended="stop", tools=TOOLS):
    assert model(family).split(output, ended=ended, tools=tools).parts == ("", content, calls)


@pytest.mark.parametrize(
    ("body", "content", "calls"),
    [
        ('{"name": "g"}', "", [G]),
        ('{"name": "g", "arguments": null}', "", [G]),
        ('{"name": "f", "parameters": {"a": "x"}}', "", [F]),
        ('{"id": 3, "type": "function", "name": "\\u0066", "arguments": {"a": "x"}}', "", [F]),
        ('{"name": "f", "arguments": "{\\"a\\": \\"x\\"}"}', "", [F]),
        ('{"name": "f" "arguments" {"a": "x"}}', "", [F]),
        ('{"name": "f", "arguments": {"a": "x"}', "", [F]),
        ('{"name": "f", "arguments": {"a": "x"', "", [F]),
        ("{'name': 'f', 'arguments': {'a': 'x'}}", "", [F]),
        ('[{"name": "f", "arguments": {"a": "x"}}, {"name": "g"}]', "", [F, G]),
        ('{"name": "g"}\n{"name": "g"}', "", [G, G]),
        ('{"name": "g"} done', "done\n", [G]),
        ('{"name": "f", "args": {"a": "x"}}', "", [F]),
        ('{"name": "f", arguments: {"a": "x"}}', "", [F]),
        ('{"n": 1, "name": "f", "id": "c", "a": "x"}', "", [("f", {"n": 1, "a": "x"})]),
        ('{"name": "f", "a": "x"', "", [("f", '{"a": "x"')]),
        ('{"why": "so", "name": "f", "arguments": {"a": "x"}, "n": 1}', "", [F]),
    ],
)
def test_json_objects(body, content, calls):
    check("qwen3", f"<tool_call>\n{body}\n</tool_call>", content, calls)


@pytest.mark.parametrize(
    "body", ["", "{}", "{'name': 'h'}", '{"name": 3}', '{"name": ""}', '{"arguments": {"a": 1}}']
)
def test_a_json_block_without_a_name_is_verbatim(body):
    text = f"So:\n<tool_call>\n{body}\n</tool_call>\n"
    check("qwen3", text, text, [])


def test_a_broken_block_leaves_its_neighbours_alone():
    call = '<tool_call>{"name": "g"}</tool_call>'
    check("qwen3", f"<tool_call>So\n{call}", "<tool_call>So", [G])
    check("qwen3", f'<tool_call>{{"name": "f", "arguments": {{{call}', "", [("f", "{"), G])
    check("qwen3", f'{call}\n<tool_call>{{"na', '<tool_call>{"na', [G], "length")


def test_a_string_without_its_last_quote_swallows_no_text():
    broken = '<tool_call>\n{"name": "h\n</tool_call>'
    check("qwen3", f'{broken}\n<tool_call>{{"name": "g"}}</tool_call>', broken, [G])
    check("qwen3", '<tool_call>{"name": "g", "oops\n</tool_call>Hi', ', "oops\nHi', [G])
    check("qwen3", '<tool_call>{"name": "g", "id": "c</tool_call>Hi', '"c</tool_call>Hi', [G])
    check("qwen3", '<tool_call>{"name": "g", "argu', "", [("g", "")], "length")


@pytest.mark.parametrize("before", ["", "<think>"])
def test_the_prompts_part_of_a_broken_block_is_not_returned(before):
    outcome = model("qwen3").split('me": 3}', tail=before + '<tool_call>{"na', tools=TOOLS)
    assert outcome.parts == (('me": 3}', "", []) if before else ("", 'me": 3}', []))


def test_an_abandoned_draft_does_not_hide_the_real_call():
    draft = 'Try <tool_call>{"name": "f", "arguments": {"a": "no, rather'
    output = f'{draft}\n<tool_call>{{"name": "g"}}</tool_call>'
    assert model("qwen3").split(output, tail="<think>", tools=TOOLS).parts == (draft, "", [G])


@pytest.mark.parametrize(
    ("output", "content", "calls"),
    [
        ('\n{"name": "f", "parameters": {"a": "x"}}', "", [F]),
        ('{"type": "function", "parameters": {"a": "x"}, "name": "f"}; {"name": "g"}', "", [F, G]),
        ('<|python_tag|>{"name": "other", "parameters": {}}', "", [("other", {})]),
        ('{"name": "g"}\n{"name": "Ada"}', '{"name": "Ada"}', [G]),
        ("[f(a='x'), g()]", "", [F, G]),
        ('{"name": "Ada", "parameters": {}}', None, []),
        ('{"city": "Oban", "name": "g"}', None, []),
        ('Like {"name": "g"}', None, []),
        ("[1, 2] or [g()]", None, []),
        ("<|python_tag|>print(1)", None, []),
        ('So\n<function=f>{"a": "x"}</function>', "So", [F]),
        ("So <function=g>{}</function>", None, []),
        ("<function=other>{}</function>", None, []),
        ("[g (see below)]", None, []),
    ],
)
def test_bare_calls(output, content, calls):
    check("llama3", output, output if content is None else content, calls)


@pytest.mark.parametrize(
    ("output", "content", "calls"),
    [
        ('[TOOL_CALLS]f[CALL_ID]abcdefghi[ARGS]{"a": "x"}', "", [F]),
        ("[TOOL_CALLS]g[ARGS][TOOL_CALLS]g[ARGS]", "", [G, G]),
        ('[TOOL_CALLS]f{"a": "x"} Done.', "Done.", [F]),
        ('[TOOL_CALLS]f[ARGS]{"a": "[TOOL_CALLS]"}', "", [("f", {"a": "[TOOL_CALLS]"})]),
        ("[TOOL_CALLS]f[ARGS]oops", "", [("f", "oops")]),
    ],
)
def test_named_json(output, content, calls):
    check("mistral", output, content, calls)


def test_the_name_is_known_where_the_id_starts():
    check("mistral", "[TOOL_CALLS]f[CALL_ID]abc", "", [("f", "")], "length")


@pytest.mark.parametrize(
    ("fenced", "ended", "call"),
    [
        ('f\n```\n{"a": "x"}\n```<｜tool▁call▁end｜>', "stop", F),
        ("g\n```<｜tool▁call▁end｜>", "stop", G),
        ("f\n```js", "length", ("f", "")),
    ],
)
def test_a_fence_without_its_language(fenced, ended, call):
    check("deepseek_r1", f"<｜tool▁call▁begin｜>function<｜tool▁sep｜>{fenced}", "", [call], ended)


def test_call_ids_follow_the_family_and_differ():
    for family, output, length in (
        ("mistral", "[TOOL_CALLS]g[ARGS]{}", 9),
        ("qwen3", '<tool_call>{"name": "g"}</tool_call>', 29),
    ):
        subject = model(family)
        result = subject.splitter.split([], subject.encode(output * 2), tools=TOOLS)
        first, second = (call.id for call in result.tool_calls)
        assert first != second
        assert len(first) == length
        assert first.removeprefix("call_").isalnum()


A = "<function=f>\n<parameter=a>\nx\n"


@pytest.mark.parametrize(
    ("output", "content", "calls"),
    [
        (f"{A}</parameter>\n</function>\n</tool_call>", "", [F]),
        (f"So\n{A}</parameter>\n</function>\nDone", "So\nDone", [F]),
        (f"So {A}</parameter>\n</function>", None, []),
        ("<function=other>\n</function>", None, []),
        (f"<tool_call>\n{A}", "", [F]),
        (f"<tool_call>\n{A}</function>\n</tool_call>", "", [F]),
        (f"<tool_call>\n{A}</parameter>\n</tool_call>\n<tool_call>\n<function=g>", "", [F, G]),
        (f"<tool_call>\n{A}</parameter></function><function=g></function></tool_call>", "", [F, G]),
        ('<tool_call>\n<function=f>{"a": "x"}</function>\n</tool_call>', "", [F]),
        ("<tool_call>\n<function=g>\nHmm</function></tool_call>", "Hmm", [G]),
    ],
)
def test_tags(output, content, calls):
    check("qwen3_5", output, output if content is None else content, calls)


@pytest.mark.parametrize(
    "value",
    [
        "</parameter> x",
        "</parameter>\n</parameter> x",
        "</function>\n</tool_call>\nmore",
        "x\n<parameter=m>\n3",
        "x <parameter=n>\n3",
        "x\n<parameter=a>\n3",
        "<a>x</a>",
        "</param>",
        "<tool_call>\n<function=g>\n",
        "\n\n",
    ],
)
def test_tags_inside_a_value_are_data(value):
    output = f"<tool_call>\n<function=f>\n<parameter=a>\n{value}\n</parameter>\n</function>"
    check("qwen3_5", output, "", [("f", {"a": value})])


@pytest.mark.parametrize(
    ("end", "arguments"),
    [
        ("", ""),
        ("<parameter=a", '{"a'),
        ("<parameter=a>\nx y", '{"a": "x y'),
        ("<parameter=a>\nx\n</parameter>\n</func", '{"a": "x"'),
        ("<parameter=n>\n-1", '{"n": -1'),
        ("<parameter=n>\n1\n</parameter>\n</function>", '{"n": 1}'),
    ],
)
def test_cut_tags_are_not_completed(end, arguments):
    outcome = model("qwen3_5").split(
        f"<tool_call>\n<function=f>\n{end}", ended="length", tools=TOOLS
    )
    assert outcome.calls == [("f", arguments)]


def optional(*types):
    return {"anyOf": [{"type": name} for name in (*types, "null")]}


@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        ("integer", " 7 ", 7),
        ("integer", "2.5", "2.5"),
        ("integer", "007", "007"),
        ("integer", "", ""),
        ("integer", "None", "None"),
        ("integer", "٣", "٣"),
        ("number", "1e3", 1000),
        ("number", "NaN", "NaN"),
        ("boolean", "False", False),
        ("boolean", "1", "1"),
        ("string", "null", "null"),
        ("string", '"x"', '"x"'),
        (optional("string"), "None", None),
        (optional("string"), "None of it", "None of it"),
        (optional("string", "integer"), "12", 12),
        ("object", "{'a': [True, None, (1, 'it\\'s')]}", {"a": [True, None, [1, "it's"]]}),
        ("object", "{a: b}", "{a: b}"),
        ("object", '{"a": 1} x', '{"a": 1} x'),
        ("object", '{"a": NaN}', '{"a": NaN}'),
        ("object", "[1]", "[1]"),
        ("array", '["</tool_call>"]', ["</tool_call>"]),
        ("array", "[1, 2", "[1, 2"),
        ({}, "1", "1"),
        ({"enum": [1, 2]}, "2", 2),
        ({"enum": ["1", "2"]}, "2", "2"),
        ({"oneOf": [{"allOf": [{"const": True}]}]}, "true", True),
        ({"type": "integer", "nullable": True}, "null", None),
        ({"$ref": "#"}, "{}", {}),
        ({"$ref": "#/properties/a"}, "1", "1"),
        ({"anyOf": [{"$ref": "#/properties/a"}, {"type": "integer"}]}, "1", 1),
        ({"$ref": "#/properties/a/x~1y/0", "x/y": [{"type": "integer"}]}, "1", 1),
        ({"$ref": "other.json#/properties/a/x", "x": {"type": "integer"}}, "1", "1"),
        ({"$ref": "#/type/9/9", "type": [{}, 3], "anyOf": 3, "enum": "x"}, "1", "1"),
    ],
)
def test_values_take_their_type_from_the_schema(schema, text, value):
    output = f"<tool_call>\n<function=f>\n<parameter=a>\n{text}\n</parameter>\n</function>"
    [(_, arguments)] = model("qwen3_5").split(output, tools=[tool("f", a=schema)]).calls
    assert json.loads(arguments) == {"a": value}
    assert isinstance(json.loads(arguments)["a"], bool) == isinstance(value, bool)


def test_glm_names_and_raw_newlines():
    check("glm", "<tool_call>g", "", [G])
    check("glm", "Use <tool_call> tags", "Use <tool_call> tags", [])
    output = "<tool_call>f<arg_key>a</arg_key>\n<arg_value>\nx\n</arg_value></tool_call>"
    check("glm", output, "", [("f", {"a": "\nx\n"})])


@pytest.mark.parametrize(
    ("source", "arguments"),
    [
        ("a=True, b=[false, None], c=(1,),", {"a": True, "b": [False, None], "c": [1]}),
        ("from=007, b=+.5, c=1., d=-2e3", {"from": 7, "b": 0.5, "c": 1, "d": -2000}),
        ("a=1_000, b=1_", {"a": 1000, "b": "1_"}),
        ("a={'k': 1, 2: \"v\"}, b=plain words", {"a": {"k": 1, "2": "v"}, "b": "plain words"}),
        (r"a='\x41\u00e9\U0001F980\ud83e\udd80\d\'\n'", {"a": "Aé🦀🦀\\d'\n"}),
        ("a='''x'y''', b='', c='raw\nline'", {"a": "x'y", "b": "", "c": "raw\nline"}),
        ("a='it's 'odd', no?', n=1", {"a": "it's 'odd', no?", "n": 1}),
        ("n=1, a='f('x', b='y')'", {"n": 1, "a": "f('x', b='y')"}),
        ("a='<|tool_call_end|>'", {"a": "<|tool_call_end|>"}),
    ],
)
def test_python_literals(source, arguments):
    output = f"<|tool_call_start|>[f({source})]<|tool_call_end|> Done."
    check("lfm2", output, "Done.", [("f", arguments)])


@pytest.mark.parametrize("key", ["$top", "@id", "page[size]", "first name", "größe"])
def test_keys_need_not_be_identifiers(key):
    calls = [("f", {"a": "x", key: "y"})]
    for family in ("lfm2", "gemma4"):
        check(family, write_calls(model(family).family, calls), "", calls)


@pytest.mark.parametrize("bracket", ["", "]"])
def test_a_python_string_ends_before_the_closer(bracket):
    output = f"<|tool_call_start|>[f(a='x'{bracket}<|tool_call_end|>Done."
    check("lfm2", output, "Done.", [F])


def test_what_no_literal_can_say_is_content():
    check(
        "lfm2",
        "<|tool_call_start|>[f(n=1, 2 + 2)]<|tool_call_end|>",
        ", 2 + 2)]",
        [("f", '{"n": 1')],
    )


def test_bare_keys():
    output = '<|tool_call>call:f{a b:<|"|>\\n\'{<|"|>,c:{<|"|>d:<|"|>:None}}<tool_call|>'
    check("gemma4", output, "", [("f", {"a b": "\\n'{", "c": {"d:": None}})])
    check("gemma4", "<|tool_call>call:g<tool_call|>", "", [G])
    check("gemma4", "<|tool_call>call:g {}<tool_call|>", "", [G])


@pytest.mark.parametrize(
    ("family", "before", "after"),
    [
        ("qwen3", '<tool_call>{"name": "f", "arguments": {"a": ', "}}"),
        ("qwen3_5", "<tool_call><function=f><parameter=a>", "</parameter></function>"),
        ("lfm2", "<|tool_call_start|>[f(a=", ")]"),
        ("gemma4", "<|tool_call>call:f{a:", "}"),
    ],
)
def test_deep_values_and_schemas_need_no_deep_stack(family, before, after):
    schema = {"type": "array"}
    for _ in range(900):
        schema = {"anyOf": [schema]}
    subject, nested = model(family), "[" * 5000 + "]" * 5000
    ids = subject.encode(before + nested + after)
    [call] = subject.splitter.split([], ids, tools=[tool("f", a=schema)]).tool_calls
    assert call.arguments == f'{{"a": {nested}}}'
