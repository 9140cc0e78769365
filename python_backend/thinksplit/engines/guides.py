"""What every engine checks in a guide before a grammar library sees it."""

import json
from collections.abc import Iterator
from typing import Any

from thinksplit.engines.base import Guide
from thinksplit.errors import RequestError

# Compiling blocks the event loop for a time that grows with the source.
MAX_GUIDE_CHARACTERS = 200_000
# Grammar compilers follow references by recursion, in native code that has no stack guard.
MAX_REFERENCED_SCHEMAS = 400

_KEYWORDS_THAT_HOLD_DATA = {"const", "default", "enum", "examples"}
_KEYWORDS_THAT_NAME_SCHEMAS = {"$defs", "definitions", "patternProperties", "properties"}


def unusable(guide: Guide, reason: object) -> RequestError:
    return RequestError(f"the {guide.kind} guide cannot be used: {reason}")


def check_guide(guide: Guide) -> None:
    """Refuse what is too large, and a schema that is no JSON object or points outside itself."""
    if len(guide.source) > MAX_GUIDE_CHARACTERS:
        raise unusable(guide, f"it is longer than {MAX_GUIDE_CHARACTERS} characters")
    if guide.kind != "json_schema":
        return
    try:
        schema = json.loads(guide.source)
        references = set(_references(schema))
    except ValueError as error:
        raise unusable(guide, f"it is not JSON: {error}") from None
    except RecursionError:
        raise unusable(guide, "it is nested too deeply") from None
    if not isinstance(schema, dict):
        raise unusable(guide, "it is not a JSON object")
    if outside := sorted(each for each in references if not each.startswith("#")):
        raise unusable(guide, f"$ref {outside[0]!r} points outside the schema")
    if len(references) > MAX_REFERENCED_SCHEMAS:
        raise unusable(guide, f"it has more than {MAX_REFERENCED_SCHEMAS} different $refs")


def _references(schema: Any) -> Iterator[str]:
    if isinstance(schema, list):
        for member in schema:
            yield from _references(member)
    elif isinstance(schema, dict):
        for keyword, value in schema.items():
            if keyword == "$ref" and isinstance(value, str):
                yield value
            elif keyword in _KEYWORDS_THAT_NAME_SCHEMAS and isinstance(value, dict):
                yield from _references(list(value.values()))
            elif keyword not in _KEYWORDS_THAT_HOLD_DATA:
                yield from _references(value)
