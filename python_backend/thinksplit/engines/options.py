"""Reading the operator's settings for an engine."""

from typing import Any, TypeVar

import msgspec

from thinksplit.errors import SetupError

Options = TypeVar("Options", bound=msgspec.Struct)


def read_options(engine: str, shape: type[Options], options: dict[str, Any]) -> Options:
    known = shape.__struct_fields__
    if unknown := [name for name in options if name not in known]:
        raise SetupError(
            f"the {engine} engine has no option {unknown[0]!r}; it has {', '.join(known)}"
        )
    try:
        return msgspec.convert(options, shape)
    except msgspec.ValidationError as error:
        raise SetupError(f"the {engine} engine's options: {error}".replace("$.", "")) from None
