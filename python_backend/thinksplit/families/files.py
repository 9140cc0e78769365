"""Reading family files. The built-in families are such files too."""

import re
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from thinksplit.errors import SetupError
from thinksplit.split.family import Family
from thinksplit.textfile import read_text

FORMAT_VERSION = 1

_BUILT_IN_FOLDER = Path(__file__).parent / "built_in"


class _BuiltIn(Mapping[str, Family]):
    """Reads each family when it is first asked for."""

    def __getitem__(self, name: str) -> Family:
        return _read_built_in(name)

    def __iter__(self) -> Iterator[str]:
        return iter(_built_in_paths())

    def __len__(self) -> int:
        return len(_built_in_paths())


BUILT_IN: Mapping[str, Family] = _BuiltIn()


@cache
def _built_in_paths() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_BUILT_IN_FOLDER.glob("*.yaml"))}


@cache
def _read_built_in(name: str) -> Family:
    return read_family(_built_in_paths()[name])


def read_family(path: str | Path) -> Family:
    """Raises a SetupError with the file, the line and the cause of a mistake."""
    file = _File(path)
    fields = file.fields
    if (version := fields.pop("version", None)) != FORMAT_VERSION:
        found = "it is missing" if version is None else f"not {version!r}"
        raise file.mistake(["version"], f"`version` must be {FORMAT_VERSION}; {found}")
    fields.setdefault("name", Path(path).stem)
    if (parent := fields.pop("extends", None)) is not None:
        if not isinstance(parent, str) or parent not in BUILT_IN:
            known = ", ".join(BUILT_IN)
            raise file.mistake(
                ["extends"], f"`extends` names no built-in family; use one of {known}"
            )
        fields = _extend(BUILT_IN[parent], fields)
    _spell_out_harmony(file, fields)
    try:
        return msgspec.convert(fields, Family)
    except msgspec.ValidationError as error:
        cause, _, where = str(error).partition(" - at ")
        keys = re.findall(r"\w+", where.rpartition("$")[2])
        subject = f" in `{'.'.join(keys)}`" if keys else ""
        raise file.mistake(keys + re.findall(r"`(\w+)`", cause)[:1], cause + subject) from None


def write_family(family: Family) -> str:
    """The text of a file that `read_family` makes this family of, less what detects it."""
    import yaml

    class Dumper(yaml.SafeDumper):
        """Writes markers in double quotes, in which their whitespace shows."""

        def represent_scalar(self, tag: str, value: str, style: str | None = None) -> Any:
            is_marker = tag.endswith(":str") and not value.isidentifier()
            return super().represent_scalar(tag, value, '"' if is_marker else style)

    fields = {"version": FORMAT_VERSION} | _without_defaults(replace(family, detect=()))
    return yaml.dump(fields, Dumper=Dumper, allow_unicode=True, sort_keys=False, width=2**16)


def _without_defaults(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_without_defaults(item) for item in value]
    if not isinstance(value, msgspec.Struct):
        return value
    grammar = {"grammar": tag} if (tag := value.__struct_config__.tag) else {}
    return grammar | {
        field.name: _without_defaults(getattr(value, field.name))
        for field in msgspec.structs.fields(value)
        if getattr(value, field.name) != field.default
    }


def _extend(parent: Family, fields: dict[str, Any]) -> dict[str, Any]:
    """A mapping is overridden key by key, and anything else as a whole."""
    merged: dict[str, Any] = msgspec.to_builtins(parent) | {"detect": []}
    for key, value in fields.items():
        both_map = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = merged[key] | value if both_map else value
    return merged


def _spell_out_harmony(file: "_File", fields: dict[str, Any]) -> None:
    """`harmony: true` is short for the `messages` of gpt-oss."""
    if "harmony" not in fields:
        return
    if not isinstance(harmony := fields.pop("harmony"), bool):
        raise file.mistake(["harmony"], "`harmony` must be true or false")
    if harmony and any(map(fields.get, ("reasoning", "answer", "calls"))):
        cause = "`harmony` leaves no room for `reasoning`, `answer` or `calls`"
        raise file.mistake(["harmony"], cause)
    if harmony or "messages" not in file.fields:
        fields["messages"] = BUILT_IN["gpt_oss"].messages if harmony else None


class _File:
    """A YAML mapping that knows the lines of its keys."""

    def __init__(self, path: str | Path) -> None:
        import yaml

        self._path = path
        text = read_text(path)
        try:
            loader = yaml.SafeLoader(text)
            self._root = loader.get_single_node()
            fields = loader.construct_document(self._root) if self._root else None
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            raise SetupError(f"{path}, line {line}: {error.problem}") from None
        except yaml.reader.ReaderError as error:
            line = text.count("\n", 0, error.position) + 1
            raise SetupError(f"{path}, line {line}: {error.reason}") from None
        except (ValueError, RecursionError) as error:  # An impossible date, or absurd nesting.
            raise SetupError(f"{path}: {error}") from None
        if not isinstance(fields, dict):
            raise SetupError(f"{path}, line 1: expected a mapping that starts with `version: 1`")
        self.fields: dict[str, Any] = fields

    def mistake(self, keys: list[str], cause: str) -> SetupError:
        """An error at the line of the deepest of these nested keys that the file has."""
        node: Any = self._root
        line = node.start_mark.line
        for key in keys:
            if node.id == "mapping":
                children = {str(name.value): (name, value) for name, value in node.value}
            else:
                items = node.value if node.id == "sequence" else []
                children = {str(index): (item, item) for index, item in enumerate(items)}
            if key not in children:
                break
            place, node = children[key]
            line = place.start_mark.line
        return SetupError(f"{self._path}, line {line + 1}: {cause}")
