#!/usr/bin/env python3
"""Checks the `tensorrt_llm` engine against a release of TensorRT-LLM, without a GPU.

It reads the release's source for every name and default that the engine relies on, and passes the
engine's requests through the release's own `SamplingParams`, which is the only part that it runs.
The exit status is 1 on a mismatch.
"""

import argparse
import ast
import builtins
import re
import sys
import types
import zipfile
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path
from typing import Any, get_args
from unittest import mock

from packaging.version import Version

from thinksplit.engines.base import Generation, Guide, GuideKind, Sampling
from thinksplit.engines.trtllm.executor import Tokens
from thinksplit.engines.trtllm.loading import DEFAULT_OPTIONS, FIXED_OPTIONS, OLDEST_RELEASE
from thinksplit.engines.trtllm.params import Params
from thinksplit.errors import RequestError

MEMBERS = {
    "LLM": ["args", "generate_async", "shutdown"],
    "TorchLlmArgs": [
        *DEFAULT_OPTIONS,
        *FIXED_OPTIONS,
        *["model", "trust_remote_code", "skip_tokenizer_init", "tensor_parallel_size"],
        *["max_seq_len", "max_num_tokens", "speculative_config"],
    ],
    "GenerationResult": ["__aiter__", "abort", "cached_tokens", "finished", "outputs"],
    "CompletionOutput": ["token_ids", "logprobs", "finish_reason"],
    "Logprob": ["logprob"],
}
UNSENT_DEFAULTS = {"n": 1, "exclude_input_from_output": True}
SAMPLINGS: dict[str, list[Any]] = {
    "temperature": [0, 0.6, 1],
    "top_p": [0, 0.95],
    "top_k": [1, 20],
    "min_p": [0.1],
    "repetition_penalty": [1.1],
    "presence_penalty": [1.5],
    "frequency_penalty": [-0.5],
    "seed": [-1, 2**64],
    "logit_bias": [{3: -100.0}],
    "min_tokens": [2],
    "ignore_eos": [True],
    "logprobs": [0, 20],
}
GUIDE_SOURCES = {"json_schema": '{"type": "array"}', "regex": "a|b", "ebnf_grammar": 'root ::= "a"'}

_READ = re.compile(r"(llmapi|executor|_torch/pyexecutor)/.*\.py|(sampling_params|version)\.py")


class Release:
    """The Python source of a wheel, a checkout or an installed package."""

    def __init__(self, path: Path) -> None:
        self.files = dict(_sources(path))
        if not {"sampling_params.py", "version.py"} <= self.files.keys():
            raise ValueError("it holds no source of the tensorrt_llm package")
        self._definitions: dict[str, list[Any]] = {}
        for name, text in self.files.items():
            if name.startswith(("llmapi/", "executor/")):
                for node in ast.parse(text, name).body:
                    if isinstance(node, ast.ClassDef | ast.FunctionDef):
                        self._definitions.setdefault(node.name, []).append(node)
        found = re.search(r"""^__version__ = ["'](.+)["']""", self.files["version.py"], re.M)
        self.version = Version(found[1] if found else "0")

    def nodes(self, name: str) -> Iterator[Any]:
        """All that a definition holds, and then its base classes."""
        for definition in self._definitions.get(name, []):
            yield from ast.walk(definition)
            for base in getattr(definition, "bases", []):
                if ast.unparse(base) != name:
                    yield from self.nodes(ast.unparse(base))

    def members(self, class_name: str) -> set[str]:
        names = set()
        for node in self.nodes(class_name):
            match node:
                case (
                    ast.FunctionDef(name=name)
                    | ast.AnnAssign(target=ast.Name(id=name))
                    | ast.Attribute(value=ast.Name(id="self"), attr=name, ctx=ast.Store())
                ):
                    names.add(name)
        return names

    def parameters(self, owner: str, function: str) -> list[str]:
        for node in self.nodes(owner):
            if isinstance(node, ast.FunctionDef) and node.name == function:
                return [each.arg for each in (*node.args.args, *node.args.kwonlyargs)]
        return []

    def load_sampling_params(self) -> types.ModuleType:
        """With mocks for its imports of the rest of the package, which would need CUDA."""

        def import_(name: str, scope: Any, local: Any, names: Any, level: int) -> Any:
            is_own = level > 0 or name.partition(".")[0] == "tensorrt_llm"
            return mock.MagicMock() if is_own else __import__(name, scope, local, names)

        # Dataclasses look their module up by name.
        module = sys.modules["released"] = types.ModuleType("released")
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": import_}
        exec(compile(self.files["sampling_params.py"], "sampling_params.py", "exec"), vars(module))
        return module


def _sources(path: Path) -> Iterator[tuple[str, str]]:
    if path.is_dir():
        package = path / "tensorrt_llm" if (path / "tensorrt_llm").is_dir() else path
        for file in package.rglob("*.py"):
            if _READ.fullmatch(name := file.relative_to(package).as_posix()):
                yield name, file.read_text("utf-8")
        return
    with zipfile.ZipFile(path) as wheel:
        for member in wheel.namelist():
            package_name, _, name = member.partition("/")
            if package_name == "tensorrt_llm" and _READ.fullmatch(name):
                yield name, wheel.read(member).decode()


def check_version(release: Release) -> Iterator[str]:
    if release.version < Version(OLDEST_RELEASE):
        yield f"{release.version} is older than {OLDEST_RELEASE}"


def check_classes(release: Release) -> Iterator[str]:
    for class_name, needed in MEMBERS.items():
        members = release.members(class_name)
        yield from (f"{class_name} has no {name}" for name in needed if name not in members)


def check_signatures(release: Release) -> Iterator[str]:
    parameters = release.parameters("LLM", "generate_async")
    if parameters[1:2] != ["inputs"] or not {"sampling_params", "streaming"} <= set(parameters):
        yield f"generate_async takes {parameters}"
    if "model" not in release.parameters("LLM", "__init__"):
        yield "LLM takes no model"
    merge = "update_llm_args_with_extra_dict"
    if release.parameters(merge, merge)[:2] != ["llm_args", "llm_args_dict"]:
        yield f"{merge} is gone or has changed"


def check_results(release: Release) -> Iterator[str]:
    texts = {node.value for node in release.nodes("GenerationResult") if _is_text(node)}
    texts |= {node.value for node in release.nodes("CompletionOutput") if _is_text(node)}
    yield from (f"no finish reason is {each!r}" for each in ("stop", "length") if each not in texts)
    source = release.files.get("executor/result.py", "")
    if "token_ids.extend(" not in source:
        yield "token_ids may no longer be cumulative"
    if "include_stop_str_in_output" not in source:
        yield "include_stop_str_in_output may no longer keep stop tokens"


def check_sampler(release: Release) -> Iterator[str]:
    """A field that the engine lets through must at least be named by the sampler."""
    sampler = "\n".join(
        text for name, text in release.files.items() if name.startswith("_torch/pyexecutor/sampl")
    )
    spellings = {"logit_bias": "embedding_bias", "min_tokens": "min_length|min_tokens"}
    params = _params(release)
    for name, values in SAMPLINGS.items():
        if name == "ignore_eos" or not _is_accepted(params, _sampling(name, values[-1])):
            continue
        if not re.search(spellings.get(name, name), sampler):
            yield f"the engine accepts {name}, which the sampler never mentions"


def check_sampling_params(release: Release) -> Iterator[str]:
    module = release.load_sampling_params()
    for name, value in UNSENT_DEFAULTS.items():
        if (found := getattr(module.SamplingParams(), name, "absent")) != value:
            yield f"the default of {name} is {found}, not {value}"
    samplings = [_sampling(name, value) for name, values in SAMPLINGS.items() for value in values]
    guides = [None, *(Guide(kind, GUIDE_SOURCES.get(kind, "")) for kind in get_args(GuideKind))]
    samplers = [_params(release), _params(release, has_cpp_sampler=True)]
    for params, sampling, guide in product(samplers, samplings, guides):
        if not _is_accepted(params, sampling):
            continue
        arguments = params.sampling_arguments(Generation([1, 2], 8, sampling, guide))
        try:
            if guide:
                guide_arguments = params.guide_arguments(guide)
                arguments["guided_decoding"] = module.GuidedDecodingParams(**guide_arguments)
            built = module.SamplingParams(**arguments)
        except (TypeError, ValueError, AttributeError) as error:
            yield f"a request is refused: {error}"
            continue
        is_greedy = sampling.temperature == 0 or sampling.top_p == 0 or sampling.top_k == 1
        if built._greedy_decoding != is_greedy:
            yield f"a request that is {'' if is_greedy else 'not '}greedy is taken otherwise"


def _is_text(node: ast.AST) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


def _sampling(name: str, value: Any) -> Sampling:
    return Sampling(**{name: value})


def _params(release: Release, has_cpp_sampler: bool = False) -> Params:
    is_before_1_3 = release.version < Version("1.3.0")
    return Params(Tokens((0,), 8), is_before_1_3, has_cpp_sampler, False, "llguidance")


def _is_accepted(params: Params, sampling: Sampling) -> bool:
    try:
        params.check(sampling, None)
    except RequestError:
        return False
    return True


CHECKS: dict[str, Callable[[Release], Iterator[str]]] = {
    "version": check_version,
    "classes and options": check_classes,
    "signatures": check_signatures,
    "results": check_results,
    "sampler": check_sampler,
    "SamplingParams": check_sampling_params,
}


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("release", type=Path, help="a wheel, a checkout or an installed package")
    path = parser.parse_args(argv).release
    try:
        release = Release(path)
    except (OSError, ValueError, SyntaxError, zipfile.BadZipFile) as error:
        parser.error(f"{path}: {error}")
    print(f"TensorRT-LLM {release.version}")
    has_failed = False
    for title, check in CHECKS.items():
        try:
            problems = list(dict.fromkeys(check(release)))
        except Exception as error:  # What cannot be checked has not passed.
            problems = [f"could not be checked: {error!r}"]
        print("FAIL" if problems else "ok  ", title)
        for problem in problems:
            print("      ", problem)
        has_failed |= bool(problems)
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
