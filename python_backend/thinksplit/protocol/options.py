"""How a request's options and the defaults become one set. Nothing else merges them.

The first of these that sets a field wins:

1. the request
2. the flags of the frontend that it came through
3. the repository's `split_defaults` and `sampling_defaults`
4. the repository's `default_max_tokens`, and the model's `generation_config.json`
5. the declaration in `SplitOptions` or `SamplingConfig`
"""

from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from thinksplit.errors import RequestError
from thinksplit.protocol.sampling import Given, SamplingConfig
from thinksplit.split.options import OptionError, SplitOptions


class Defaults(msgspec.Struct, frozen=True, omit_defaults=True):
    """What an operator has set in one place."""

    split: Given = {}
    sampling: Given = {}


def check_split(values: Mapping[str, Any]) -> SplitOptions:
    try:
        return SplitOptions.parse(values)
    except OptionError as error:
        raise RequestError(str(error), param=error.option) from None


def merge_split(
    given: Given, defaults: Sequence[Defaults], stop_words: Sequence[str] = ()
) -> SplitOptions:
    """`stop_words` are added to the stop strings, wherever those come from."""
    values = ChainMap(dict(given), *(each.split for each in defaults))
    if stop_words:
        values["stop"] = [*check_split({"stop": values.get("stop")}).stop, *stop_words]
    return check_split(values)


def merge_sampling(given: Given, defaults: Sequence[Defaults]) -> SamplingConfig:
    """All values have been through `check_sampling`."""
    values = ChainMap(given, *(each.sampling for each in defaults))
    config = msgspec.convert(dict(values), SamplingConfig)
    # Only a limit that the request set itself can contradict its `min_tokens`.
    if "max_tokens" not in given and config.max_tokens < config.min_tokens:
        return msgspec.structs.replace(config, max_tokens=config.min_tokens)
    return config
