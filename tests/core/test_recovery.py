"""Damaged calls in spellings that the case files do not have, and repairs that must not be made."""

import pytest

from tests.core.models import model, tool

OPTIONS = tool("", depth="integer", mode="string")["function"]["parameters"]
LABELS = {"type": "array", "items": {"type": "string"}}
TOOLS = [
    tool("find", text="string", limit="integer", labels=LABELS, options=OPTIONS),
    tool("files.read", path="string"),
    tool("mcp__git__log"),
    tool("mcp__hg__log"),
]
FIND = ("find", {"text": "x"})
BOTH = ("find", {"text": "x", "limit": 3})
DSML_FIND = '<｜DSML｜invoke name="find">\n<｜DSML｜parameter name="text" string="true">x'
OSS = "<|channel|>commentary "


def split(family, output, ended="stop"):
    return model(family).split(output, ended=ended, tools=TOOLS)


def in_json(arguments):
    return f'<tool_call>\n{{"name": "find", "arguments": {arguments}}}\n</tool_call>'


def in_tags(arguments):
    return f"<tool_call>\n<function=find>\n{arguments}\n</function>\n</tool_call>"


def in_glm(arguments):
    return f"<tool_call>find{arguments}</tool_call>"


def in_python(arguments):
    return f"<|tool_call_start|>[find({arguments})]<|tool_call_end|>"


@pytest.mark.parametrize(
    ("written", "name"),
    [
        *(("functions.find", "find"), ("web/find", "find"), ("a__b__find", "find")),
        *((" find ", "find"), ("<find>", "find"), ("function=find", "find"), ("find()", "find")),
        *(("read", "files.read"), ("my.files.read", "files.read"), ("git__log", "mcp__git__log")),
        *(("log", None), ("Find", None), ("web_find", None), ("find2", None), ("find all", None)),
        ("disk.read", None),
    ],
)
def test_a_name_changes_only_if_exactly_one_offered_name_fits(written, name):
    outcome = split("qwen3", f'<tool_call>{{"name": "{written}", "arguments": {{}}}}</tool_call>')
    assert outcome.calls == [(name or written, "{}")]
    assert outcome.repairs == (("name",) if name else ())


@pytest.mark.parametrize(
    ("family", "output"),
    [
        ("qwen3", "<tool_call>\n<function=find>\n<parameter=text>\nx\n</parameter>\n</function>"),
        ("qwen3", "<tool_call>find<arg_key>text</arg_key><arg_value>x</arg_value></tool_call>"),
        ("qwen3", "<tool_call>[find(text='x')]</tool_call>"),
        (
            "qwen3",
            '<tool_call>\n```json\n{"name": "find", "arguments": {"text": "x"}}\n```\n</tool_call>',
        ),
        ("qwen3", '<tool_call>{name: "find", arguments: {text: "x"}}</tool_call>'),
        ("qwen3", '<tool_call>{"name": "find", "params": {"text": "x"}}</tool_call>'),
        ("qwen3", '<tool_call>{"name": "find", {"text": "x"}}</tool_call>'),
        ("qwen3", '<tool_call>{{"name": "find", "arguments": {{"text": "x"}}}}</tool_call>'),
        ("qwen3", '<tool_call>{"arguments": {\'text\': \'x\',}, "name": "find"}</tool_call>'),
        (
            "qwen3",
            '<tool_call>{"function": {"name": "find", "arguments": {"text": "x"}}}</tool_call>',
        ),
        ("qwen3_5", in_tags("<text>x</text>")),
        ("qwen3_5", in_tags('<parameter name="text">x</parameter>')),
        ("qwen3_5", in_tags("<parameter=text>\nx\n</text>")),
        ("qwen3_5", in_tags("<parameter=text>\nx\n</paramter>")),
        (
            "qwen3_5",
            "<tool_call>\n<function=find>\n<parameter=text>\nx\n</param>\n</func>\n</tool_call>",
        ),
        (
            "qwen3_5",
            "<tool_call>\n<find>\n<parameter=text>\nx\n</parameter>\n</function></tool_call>",
        ),
        ("qwen3_5", "<tool_call>\n<function=find(text='x')>\n</function>\n</tool_call>"),
        ("glm", '<tool_call>find({"text": "x"})</tool_call>'),
        ("glm", "<tool_call>find<arg_key>text<arg_value>x</tool_call>"),
        ("deepseek_v4", f"<｜DSML｜tool_call>\n{DSML_FIND}</parameter>\n</｜DSML｜invoke>"),
        ("minimax_m2", "<minimax:tool_call><invoke name=find><parameter name=text>x</parameter>"),
        ("gemma4", '<|tool_call>{"name": "find", "arguments": {"text": "x"}}<tool_call|>'),
        ("gemma4", "<|tool_call>find(text='x')<tool_call|>"),
        (
            "lfm2",
            '<|tool_call_start|>[{"name": "find", "arguments": {"text": "x"}}]<|tool_call_end|>',
        ),
        ("mistral", '[TOOL_CALLS]"find"[ARGS][ARGS]{"text": "x"}}'),
        ("kimi_k2", '<|tool_call_begin|>functionsfind3<|tool_call_argument_begin|>{"text": "x"}'),
        ("gpt_oss", f'{OSS}functions.find <|constrain|>json<|message|>{{"text": "x"}}'),
        ("gpt_oss", f'{OSS}to=functions_find<|message|>{{"text": "x"}}'),
        ("qwen3_5", in_tags("<function=find>\n<parameter=text>\nx\n</parameter>")),
        ("qwen3_5", in_tags("<parameter=text>\n<parameter=text>\nx\n</parameter>")),
        ("qwen3_5", in_tags('<parameter name="text">\nx\n</parameter>')),
        *(
            ("qwen3_5", in_tags(f"<parameter=text>\nx\n{closer}"))
            for closer in ("</parameter=text>", "</parameter >", "</parameter>>", "<parameter>")
        ),
        ("glm", in_glm("<tool_call>find<arg_key>text</arg_key><arg_value>x</arg_value>")),
        ("glm", in_glm("<arg_key>text</arg_key>" * 2 + "<arg_value>x</arg_value>")),
        ("glm", in_glm("<arg_key>text</arg_value><arg_value>x</arg_value>")),
        ("glm", in_glm("<arg_key>text</arg_key><arg_key>x</arg_value>")),
        ("glm", in_glm("<arg_key>text</arg_key><arg_value>x</arg_key>")),
        ("deepseek_v4", f'<｜DSML｜tool_calls>\n<｜DSML｜invoke name="find">\n{DSML_FIND}'),
        (
            "deepseek_v4",
            "<｜DSML｜tool_calls>\n" + DSML_FIND.replace('e">', 'e"') + "</｜DSML｜parameter>",
        ),
        ("mistral", '[TOOL_CALLS]find[TOOL_CALLS]find[ARGS]{"text": "x"}'),
        ("mistral", '[TOOL_CALLS]find[ARGS]"{\\"text\\": \\"x\\"}"'),
        ("gpt_oss", f'{OSS}to=functions.find<|message|>"{{\\"text\\": \\"x\\"}}"'),
        (
            "qwen3",
            '<tool_call>{"function": {"name": "find", "arguments": "{\\"text\\": \\"x\\"}"}}'
            "</tool_call>",
        ),
        ("qwen3", in_json('"{"text": "x"}"')),
        ("qwen3", '<tool_call>{"name": "find"}, "arguments": {"text": "x"}}</tool_call>'),
        ("qwen3", '<tool_call>{"name": "find", "arguments": {"text": "x"}</tool_call>'),
    ],
)
def test_any_known_syntax_is_read_after_a_real_opener(family, output):
    outcome = split(family, output)
    assert outcome.parts == ("", "", [FIND])
    assert outcome.repairs


@pytest.mark.parametrize(
    ("written", "arguments", "repair"),
    [
        ('{"text": "say "hi", ok", "limit": 3}', {"text": 'say "hi", ok', "limit": 3}, "quote"),
        ('{"text": "a = {"k": "v"}"}', {"text": 'a = {"k": "v"}'}, "quote"),
        ('{"text": "5" nails"}', {"text": '5" nails'}, "quote"),
        ('{"text": ""hi" there"}', {"text": '"hi" there'}, "quote"),
        ('{"labels": ["a "b" c", "d"]}', {"labels": ['a "b" c', "d"]}, "quote"),
        ('{"text": "echo "}" now"}', {"text": 'echo "}" now'}, "quote"),
        ('{"text": """a "b"\nc"""}', {"text": 'a "b"\nc'}, "quote"),
        ('{"text": "x, "limit": 3}', BOTH[1], "quote"),
        ('{"text": "C:\\data\\u12\t"}', {"text": "C:\\data\\u12\t"}, "escape"),
        ('{"text": "x" "limit":: 3,}', BOTH[1], "separator"),
        ('{"limit": None}', {"limit": None}, "syntax"),
        (
            '{"options": {"depth": 1}}, "limit": 3}',
            {"options": {"depth": 1}, "limit": 3},
            "bracket",
        ),
        ('{"labels": ["a"}', {"labels": ["a"]}, "bracket"),
    ],
)
def test_json_is_repaired_and_the_result_says_how(written, arguments, repair):
    outcome = split("qwen3", in_json(written))
    assert (outcome.parts, outcome.repairs) == (("", "", [("find", arguments)]), (repair,))


@pytest.mark.parametrize(
    "arguments",
    [
        '{ "text" :"a, " ,\n\t"labels": [ "", ",", ", ", "\\"" ], "limit": -1.50E+3 }',
        '{"text": "x", "\\u00e9\\"": {"": [[], {}]}, "text": "\\ud83e\\udd80"}',
        '{"text": "x"' + " " * 300 + ', "' + "k" * 300 + '": ' + "1" * 300 + "}",
        '{"text": "</tool_call>, \\"limit\\": 3", "options": {"limit": 3}}',
    ],
)
def test_well_formed_json_is_copied_byte_for_byte(arguments):
    outcome = split("qwen3", in_json(arguments))
    assert (outcome.calls, outcome.repairs) == ([("find", arguments)], ())


@pytest.mark.parametrize(
    ("family", "output"),
    [
        ("qwen3", in_json('{"options": {"depth": 1, "limit": 3}')),
        ("qwen3", in_json('{"labels": [["a"], ["b", ["c"]]}')),
        ("qwen3", in_json('{"text": "x" // Why.\n, "limit": "3"}')),
        ("qwen3", in_json('{"limit": undefined}')),
        ("qwen3", in_json('{"text": "x}') + "\n" + in_json('{"text": "y"}')),
        ("qwen3", '<tool_call>{"name": "find", "arguments": {"text": "x",'),
        ("qwen3", '<tool_call>{"name": "find", "arguments": {"text": "rm "a"'),
        ("qwen3", '<tool_call>{"name": "find" and so on</tool_call>'),
        ("qwen3_5", in_tags("Look for x.")),
        ("qwen3_5", "<tool_call>\n<function=find>\n<parameter=text>\nx\n</parameter>\nDone."),
        ("lfm2", "<|tool_call_start|>[find(text='x), find(text='y')]<|tool_call_end|>"),
        ("lfm2", in_python("x")),
        ("qwen3_5", in_tags("<parameter=text>\nx\n</parameter>\nSo it is.")),
        *(("qwen3", in_json(f'{{"text": {x}}}')) for x in ('\\"x\\"', "“x”", "`x`")),
        ("qwen3", in_json("""{"text": "x', "limit": 3}""")),
        *(("lfm2", in_python(f"text={x}")) for x in ("f'{x}'", "'f('a', limit=3)'")),
        ("gemma4", '<|tool_call>call:find{text:<|"|>x",limit:3}<tool_call|>'),
        *(("glm", in_glm(f"<arg_key>{x}</arg_value>")) for x in ("text=x", 'text": "x"', "texts")),
        (
            "minimax_m2",
            '<minimax:tool_call><invoke name="find"><parameter name="text" value="x"/></invoke>',
        ),
        ("gemma4", '<|tool_call>call:find{labels:[{"k": 1}<|"|>,<|"|>b<|"|>]}<tool_call|>'),
    ],
)
def test_damage_with_two_meanings_gives_no_valid_arguments(family, output):
    [(name, arguments)] = split(family, output).parts[2]
    assert (name, type(arguments)) == ("find", str)


@pytest.mark.parametrize(
    "text",
    [
        "<a>\n<parameter>x</parameter>\n<limit>3</limit>\n</a>",
        *("<parameter>x</parameter>", "<text>x</text>", '<parameter id="1">'),
    ],
)
def test_markup_in_a_tagged_value_is_data(text):
    outcome = split("qwen3_5", in_tags(f"<parameter=text>\n{text}\n</parameter>"))
    assert (outcome.parts[2], outcome.repairs) == ([("find", {"text": text})], ())


def test_an_unclosed_value_keeps_the_closer_of_its_own_markup():
    outcome = split("qwen3_5", in_tags("<parameter=text>\n<name>x</name>"))
    assert outcome.parts[2] == [("find", {"text": "<name>x</name>"})]


@pytest.mark.parametrize(("written", "text"), [(r"r'\d\n\''", r"\d\n\'"), (r"u'a\n'", "a\n")])
def test_pythons_prefixes_of_strings(written, text):
    assert split("lfm2", in_python(f"text={written}")).parts[2] == [("find", {"text": text})]


def test_arguments_beside_the_name_are_repaired_like_any():
    output = '<tool_call>{"name": "find", "text": "a\nb", "limit": None}</tool_call>'
    assert split("qwen3", output).parts[2] == [("find", {"text": "a\nb", "limit": None})]


@pytest.mark.parametrize(("name", "body"), [("python", "{1: 2}.get(1)"), ("browser.find", "{}")])
def test_harmonys_built_in_tools_keep_their_names_and_their_code(name, body):
    output, tools = f"{OSS}to={name}<|message|>{body}", [tool("find"), tool("run.python")]
    assert model("gpt_oss").split(output, tools=tools).calls == [(name, body)]


@pytest.mark.parametrize("end", ['"x"', '"say "hi"}', "3", '["a"]'])
def test_nothing_is_supplied_when_the_limit_cuts_a_call(end):
    output = f'<tool_call>{{"name": "find", "arguments": {{"text": {end}'
    [(_, arguments)] = split("qwen3", output, ended="length").parts[2]
    assert isinstance(arguments, str)


def test_a_string_without_its_last_quote_does_not_pair_up_with_the_next_call():
    output = """[find(text='x, labels=["it's"]), find(text='y')]"""
    calls = [("find", {"text": "x", "labels": ["it's"]}), ("find", {"text": "y"})]
    assert split("lfm2", f"<|tool_call_start|>{output}<|tool_call_end|>").parts == ("", "", calls)


def test_a_string_is_held_from_its_first_doubtful_quote():
    subject = model("qwen3")
    stream = subject.splitter.stream(subject.encode(subject.header), tools=TOOLS)

    def said(text):
        events = stream.feed(subject.encode(text))
        return "".join(getattr(event, "text", "") for event in events)

    assert said('<tool_call>{"name": "find", "arguments": {"text": "say') == '{"text": "say'
    assert said(' "hi" and more') == " "
    assert said('", "limit": 3}}') == '\\"hi\\" and more", "limit": 3}'


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        *(("int", "3", 3), ("Optional[float]", "None", None), ("List[int]", "[1]", [1])),
        *(("dict | None", "{}", {}), ("bool", "True", True), ("str", "3", "3")),
        ("List[int]", "3", "3"),
    ],
)
def test_pythons_names_for_types(name, text, value):
    output = in_tags(f"<parameter=a>\n{text}\n</parameter>")
    outcome = model("qwen3_5").split(output, tools=[tool("find", a=name)])
    assert outcome.parts[2] == [("find", {"a": value})]
