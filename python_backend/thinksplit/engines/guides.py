"""What every engine checks in a guide before a grammar library sees it.

Those libraries are native code in the server's own process: what hangs or overflows them would end
every stream.
"""

import json
from collections.abc import Iterator
from typing import Any

from thinksplit.engines.schemas import NO_LIMIT, drop_idle_keywords, fit_bounds, looping_reference
from thinksplit.errors import RequestError
from thinksplit.protocol.sampling import Guide

# Compiling takes a few tenths of a second at these sizes.
MAX_CHARACTERS = 100_000
MAX_PROPERTIES = 3000
# Compilers follow references and rules by recursion. A chain of 3,000 overflows llguidance's stack.
MAX_DEPTH = 1000
MAX_RULES = 500
# llguidance 0.7, which TensorRT-LLM pins, unrolls every item.
MAX_ITEMS = 10_000
_ITEM_COUNTS = ("minItems", "maxItems")


def unusable(guide: Guide, reason: object) -> RequestError:
    return RequestError(f"the {guide.kind} guide cannot be used: {reason}", param="guide")


def check_guide(guide: Guide) -> None:
    if len(guide.source) > MAX_CHARACTERS:
        raise unusable(guide, f"it is longer than {MAX_CHARACTERS} characters")
    if guide.kind == "ebnf_grammar" and sum(map(guide.source.count, ("::=", "("))) > MAX_RULES:
        raise unusable(guide, f"it has more than {MAX_RULES} rules and groups")
    if guide.kind == "json_schema":
        try:
            _check_schema(json.loads(guide.source))
        except (ValueError, RecursionError) as error:
            raise unusable(guide, error) from None


def written_schema(guide: Guide) -> str:
    """Spelled out for `json_object`, since xgrammar's own notion of JSON includes arrays."""
    return '{"type": "object"}' if guide.kind == "json_object" else guide.source


def schema_of(guide: Guide) -> str:
    """A checked guide as a compiler gets it: a schema that is fitted to it, or the source."""
    if guide.kind == "json_schema":
        schema = json.loads(guide.source)
        if fit_bounds(schema) | drop_idle_keywords(schema):
            return json.dumps(schema)
    return written_schema(guide)


def _check_schema(schema: Any) -> None:
    if not isinstance(schema, dict):
        raise ValueError("it is not a JSON object")
    fit_bounds(schema)
    reference_depths: dict[str, int] = {}
    properties = 0
    for keyword, value, depth in _members(schema):
        if keyword == "properties" and isinstance(value, dict):
            properties += len(value)
        elif keyword == "$ref" and isinstance(value, str):
            if not value.startswith("#"):
                raise ValueError(f"$ref {value!r} points outside the schema")
            reference_depths[value] = max(depth, reference_depths.get(value, 0))
        elif keyword in _ITEM_COUNTS and isinstance(value, int | float) and value > MAX_ITEMS:
            raise ValueError(f"{keyword} is above {MAX_ITEMS}")
        elif keyword == "minLength" and isinstance(value, int | float) and value > NO_LIMIT:
            raise ValueError(f"minLength is above {NO_LIMIT}")
    if properties > MAX_PROPERTIES:
        raise ValueError(f"it has more than {MAX_PROPERTIES} properties")
    # No path follows the same reference twice, so none is deeper than this.
    if sum(reference_depths.values()) > MAX_DEPTH:
        raise ValueError("it has too many $refs, or they are nested too deeply")
    if reference := looping_reference(schema):
        raise ValueError(f"$ref {reference!r} leads into a loop of references with no way out")


def _members(value: Any, depth: int = 1) -> Iterator[tuple[object, Any, int]]:
    """All of them, since a `$ref` can make a schema of any part, even of an example."""
    if isinstance(value, dict | list):
        for key, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield key, member, depth
            yield from _members(member, depth + 1)
