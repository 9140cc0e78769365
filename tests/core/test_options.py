import subprocess
import sys

import msgspec
import pytest

from tests.core.models import tool
from thinksplit.split.options import SplitOptions

TOOLS = [tool("f"), tool("g")]
G = {"type": "function", "function": {"name": "g"}}


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"stops": []}, "unknown option 'stops'"),
        ({"reasoning_format": "json"}, "reasoning_format"),
        ({"start_state": ["auto"]}, "start_state"),
        ({"parallel_tool_calls": 1}, "parallel_tool_calls"),
        ({"stop": [1]}, "stop"),
        ({"stop": ["a"] * 65}, "at most 64"),
        ({"stop": "a" * 1025}, "at most 1024"),
        ({"stop": "\ud800"}, "surrogate"),
        ({"tools": TOOLS * 257}, "at most 512"),
        ({"tools": {}}, "tools"),
        ({"tools": [G, {"type": "function"}]}, r"tools\[1\]"),
        ({"tools": [{"function": {"name": "f", "parameters": 3}}]}, "parameters"),
        ({"tool_choice": "any"}, "tool_choice"),
        ({"tool_choice": "required"}, "needs tools"),
        ({"tools": TOOLS[:1], "tool_choice": G}, "'g', which is not among"),
    ],
)
def test_a_bad_option_is_named(options, named):
    with pytest.raises(ValueError, match=named):
        SplitOptions.parse(options)


def test_none_and_an_empty_stop_string_mean_the_default():
    defaults = dict.fromkeys(SplitOptions.__struct_fields__)
    assert SplitOptions.parse(defaults) == SplitOptions.parse({"stop": ""}) == SplitOptions()


def test_options_cross_processes():
    options = SplitOptions.parse({"tools": TOOLS, "tool_choice": G, "stop": "end"})
    assert options.stop == ("end",)
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(options), type=SplitOptions) == options


@pytest.mark.parametrize(
    ("choice", "names"), [("auto", []), ("none", []), ("required", ["f", "g"]), (G, ["g"])]
)
def test_forced_tools(choice, names):
    forced = SplitOptions.parse({"tools": TOOLS, "tool_choice": choice}).forced_tools
    assert [function["name"] for function in forced] == names


def test_importing_the_library_is_light():
    heavy = "{'yaml', 'numpy', 'jinja2', 'huggingface_hub', 'torch'}"
    code = f"import sys, thinksplit; assert not {heavy} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
