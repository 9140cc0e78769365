"""Imports point inwards."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "python_backend" / "thinksplit"

# A part may import the parts of earlier layers, and no others.
LAYERS = [
    {"split", "errors"},
    {"textfile", "processes", "progress", "workers"},
    {"checkpoint", "families"},
    {"encoding"},
    {"chat"},
    {"learning"},
    {"splitter"},
    {"__init__"},
    {"protocol"},
    {"engines"},
    {"call_grammar"},
    {"generation", "system"},
    {"steps", "frontend"},
    {"launch"},
    {"doctor", "stock"},
    {"cli"},
    {"__main__"},
]
SOURCES = sorted(str(path.relative_to(PACKAGE)) for path in PACKAGE.rglob("*.py"))


def imports_of(source):
    for node in ast.walk(ast.parse((PACKAGE / source).read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def layer_of(part):
    return next(index for index, parts in enumerate(LAYERS) if part in parts)


@pytest.mark.parametrize("source", SOURCES)
def test_imports_point_inwards(source):
    part = source.partition("/")[0].removesuffix(".py")
    for top, *path in imports_of(source):
        if top == "thinksplit" and path[0] != part:
            assert layer_of(path[0]) < layer_of(part), path


@pytest.mark.parametrize("source", [each for each in SOURCES if not each.startswith("steps/")])
def test_only_the_steps_need_triton_to_be_imported(source):
    statements = ast.parse((PACKAGE / source).read_text("utf-8")).body
    imports = [ast.unparse(each) for each in statements if isinstance(each, ast.Import)]
    assert not any("triton_python_backend_utils" in each for each in imports)


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions and those for type checking count too."""
    modules = {source.removesuffix(".py").replace("/", "."): source for source in SOURCES}

    def modules_in(path):
        return {".".join(path[:-1]), ".".join(path)} & modules.keys()

    graph = {
        module: {
            each
            for top, *path in imports_of(source)
            if top == "thinksplit"
            for each in modules_in(path)
        }
        for module, source in modules.items()
    }
    assert "frontend.channel" in graph["frontend.models"]
    TopologicalSorter(graph).prepare()
