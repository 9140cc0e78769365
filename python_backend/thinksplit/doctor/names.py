"""Whether the imported TensorRT-LLM is what the engine takes it for. None of this needs a GPU."""

import ast
import importlib
import inspect
import pkgutil
import re
from collections.abc import Iterator, Mapping
from itertools import product
from pathlib import Path
from typing import Any, get_args

from packaging.version import Version

from thinksplit.engines.base import Generation
from thinksplit.engines.tensorrt_llm.executor import Tokens, effective
from thinksplit.engines.tensorrt_llm.params import Params
from thinksplit.engines.tensorrt_llm.release import is_before_1_3
from thinksplit.errors import RequestError
from thinksplit.protocol.sampling import Guide, GuideKind, Sampling

_OPTIONS = "llmapi.llm_args.TorchLlmArgs"
_MEMBERS = {
    "llmapi.llm.LLM": "args generate_async shutdown",
    _OPTIONS: "model tokenizer trust_remote_code guided_decoding_backend enable_chunked_prefill "
    "kv_cache_config max_batch_size max_seq_len max_num_tokens speculative_config",
    "llmapi.llm_args.KvCacheConfig": "enable_block_reuse",
    "executor.result.GenerationResult": "__aiter__ abort cached_tokens finished outputs",
    "executor.result.CompletionOutput": "token_ids logprobs finish_reason",
    "executor.result.Logprob": "logprob",
    "sampling_params.SamplingParams": "",
    "sampling_params.GuidedDecodingParams": "",
}
_PARAMETERS = {
    "llmapi.llm.LLM.__init__": "model",
    "llmapi.llm.LLM.generate_async": "inputs sampling_params streaming cache_salt",
    "llmapi.llm_args.update_llm_args_with_extra_dict": "llm_args llm_args_dict",
}
_UNSENT_DEFAULTS = {"n": 1, "exclude_input_from_output": True}
_SAMPLE_VALUES: dict[str, list[Any]] = {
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
_GUIDE_SOURCES = {"json_schema": '{"type": "array"}', "regex": "a", "ebnf_grammar": 'root ::= "a"'}
_SAMPLER_SPELLINGS = {"logit_bias": "embedding_bias", "min_tokens": "min_length|min_tokens"}


def mismatches(release: Version) -> list[str]:
    """What would fail the start or a request."""
    return list(_missing_names()) or list(dict.fromkeys(_misread_requests(release)))


def doubts(release: Version) -> list[str]:
    """Signs in the source that it behaves otherwise than the engine expects."""
    source = inspect.getsource(importlib.import_module("tensorrt_llm.executor.result"))
    signs = {
        """["']stop["']""": "no finish reason is 'stop'",
        """["']length["']""": "no finish reason is 'length'",
        r"token_ids\.extend\(": "token_ids may no longer be cumulative",
        "include_stop_str_in_output": "include_stop_str_in_output may no longer keep stop tokens",
    }
    absent = [doubt for sign, doubt in signs.items() if not re.search(sign, source)]
    return [*absent, *_unmentioned_fields(release)]


def check_options(arguments: Mapping[str, Any]) -> None:
    """Build the release's own options from them, which is the first thing that `LLM` does."""
    options = _find(_OPTIONS)
    if unknown := arguments.keys() - _members(options):
        raise ValueError(f"LLM has no option {min(map(str, unknown))}")
    options(**arguments)


def _missing_names() -> Iterator[str]:
    for path, needed in (_MEMBERS | _PARAMETERS).items():
        if (found := _find(path)) is None:
            yield f"{path} is gone"
            continue
        present = _members(found) if path in _MEMBERS else inspect.signature(found).parameters
        yield from (f"{path} has no {name}" for name in needed.split() if name not in present)


def _find(path: str) -> Any:
    try:
        return pkgutil.resolve_name(f"tensorrt_llm.{path}")
    except (ImportError, AttributeError):
        return None


def _members(owner: type) -> set[str]:
    """Only the source shows a model's fields, and the attributes that a constructor sets."""
    names = set(dir(owner))
    for base in owner.__mro__:
        if base.__module__.startswith("tensorrt_llm."):
            for node in ast.walk(ast.parse(inspect.getsource(base))):
                match node:
                    case (
                        ast.AnnAssign(target=ast.Name(id=name))
                        | ast.Attribute(value=ast.Name(id="self"), attr=name, ctx=ast.Store())
                    ):
                        names.add(name)
    return names


def _misread_requests(release: Version) -> Iterator[str]:
    """Each kind of request that the engine makes is given to the release's own classes."""
    module = importlib.import_module("tensorrt_llm.sampling_params")
    for name, value in _UNSENT_DEFAULTS.items():
        if (found := getattr(module.SamplingParams(), name, "absent")) != value:
            yield f"the default of {name} is {found}, not {value}"
    samplers = [_params(release), _params(release, has_cpp_sampler=True)]
    samplings = [Sampling(**{name: v}) for name, values in _SAMPLE_VALUES.items() for v in values]
    guides = [None, *(Guide(kind, _GUIDE_SOURCES.get(kind, "")) for kind in get_args(GuideKind))]
    for params, sampling, guide in product(samplers, samplings, guides):
        if not _is_applied(params, sampling):
            continue
        try:
            built = params.build(Generation([1, 2], 8, sampling, guide))
        except (TypeError, ValueError) as error:
            yield f"a request is refused: {error}"
            continue
        is_greedy = effective(sampling).top_k == 1
        if getattr(built, "_greedy_decoding", is_greedy) != is_greedy:
            yield f"a request that is {'' if is_greedy else 'not '}greedy is taken otherwise"


def _unmentioned_fields(release: Version) -> Iterator[str]:
    """A field that the engine counts on must at least be named by the sampler."""
    folder = Path(inspect.getfile(importlib.import_module("tensorrt_llm"))).parent
    executor = folder / "_torch" / "pyexecutor"
    files = [*executor.glob("sampl*.py"), *executor.glob("sampl*/**/*.py")]
    sampler = "\n".join(file.read_text("utf-8") for file in files)
    for name, values in _SAMPLE_VALUES.items():
        is_applied = _is_applied(_params(release), Sampling(**{name: values[-1]}))
        is_mentioned = name == "ignore_eos" or re.search(
            _SAMPLER_SPELLINGS.get(name, name), sampler
        )
        if is_applied and not is_mentioned:
            yield f"the engine accepts {name}, which the sampler never mentions"


def _params(release: Version, has_cpp_sampler: bool = False) -> Params:
    return Params(Tokens((0,), 8), is_before_1_3(release), has_cpp_sampler, False, "llguidance")


def _is_applied(params: Params, sampling: Sampling) -> bool:
    try:
        params.check(sampling, None)
    except RequestError:
        return False
    return not params.ignored(sampling)
