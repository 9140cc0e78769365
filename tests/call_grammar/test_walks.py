"""Whatever a family's grammar allows splits into calls that fit their schemas.

For a longer search, set THINKSPLIT_WALKS to the number of walks for each tool.
"""

import json
import os
import random

import pytest
from jsonschema import Draft202012Validator

from tests.call_grammar.schemas import FREE_SCHEMAS, SCHEMAS
from tests.call_grammar.walking import compiled, matcher, tools, walk
from tests.core.models import FAMILY_FILES, Model, model
from tests.families.models import collected, stand_in
from tests.families.test_learning import CALLS, template
from thinksplit.families import BUILT_IN
from thinksplit.split.syntax import ElementSyntax

WALKS = int(os.environ.get("THINKSPLIT_WALKS", "1"))
ON_OWN_TOKENS = ("qwen3_5", "gpt_oss", "gemma4", "lfm2", "deepseek_v4", "glm", "mistral")
# Families that differ only outside their calls have the same grammar.
ON_TEXT = {(it.calls[:1], it.messages): name for name, it in BUILT_IN.items() if it.calls_tools}
SUBJECTS = [(name, None) for name in (*ON_OWN_TOKENS, *FAMILY_FILES)]
SUBJECTS += [(name, "smollm2") for name in (*ON_TEXT.values(), *FAMILY_FILES)]


def check_walk(subject, walker, schemas, seed):
    ids = walk(subject, walker.deep_copy(), random.Random(seed))
    prompt, text = subject.encode(subject.header), subject.tokenizer.decode(ids, False)
    result = subject.splitter.split(prompt, ids, tools=tools(schemas))
    assert (result.reasoning, result.content, result.finish_reason) == ("", "", "tool_calls"), text
    for call in result.tool_calls:
        schema = schemas[call.name] or {"maxProperties": 0}
        validator = Draft202012Validator(schema, format_checker=Draft202012Validator.FORMAT_CHECKER)
        try:
            validator.validate(json.loads(call.arguments))
        except Exception as error:
            raise AssertionError(f"{text!r} gives {call.arguments}") from error
    return result


@pytest.mark.parametrize(("family", "vocabulary"), SUBJECTS)
def test_every_walk_splits_into_calls_that_validate(family, vocabulary):
    subject = model(family, vocabulary)
    has_elements = any(isinstance(each, ElementSyntax) for each in subject.family.calls)
    schemas = SCHEMAS if has_elements else SCHEMAS | FREE_SCHEMAS
    for name, schema in schemas.items():
        grammar = compiled(subject, {name: schema}, allows_several=False)
        assert grammar.unenforced == ()
        walker = matcher(subject, grammar)
        for seed in range(WALKS):
            result = check_walk(subject, walker, {name: schema}, f"{family} {name} {seed}")
            assert len(result.tool_calls) == 1
    walker = matcher(subject, compiled(subject, schemas))
    for seed in range(3 * WALKS):
        check_walk(subject, walker, schemas, f"{family} {seed}")


def test_the_same_holds_for_learned_families():
    """In both, a marker holds what is elsewhere left to the model: a quote, and a line break."""
    (command_r,) = [text for name, text in collected().items() if "r-plus-tool_use" in name]
    for text in (template(CALLS["an id after the name"]), command_r):
        subject = Model(stand_in(text))
        schemas = {name: SCHEMAS[name] for name in ("ring", "save")}
        walker = matcher(subject, compiled(subject, schemas))
        for seed in range(20 * WALKS):
            check_walk(subject, walker, schemas, seed)
