"""The grammar of a turn from its first call on: names, arguments, further calls and the end."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from thinksplit.call_grammar import lark, probing
from thinksplit.call_grammar.arguments import ArgumentRules
from thinksplit.call_grammar.elements import ElementRules
from thinksplit.call_grammar.lark import GAP, Markers, Rules, TooComplex, Unspelled
from thinksplit.call_grammar.literals import BareKeyRules, JsonRules, PythonRules
from thinksplit.call_grammar.schema_parts import Budget
from thinksplit.call_grammar.schema_reader import SchemaReader
from thinksplit.call_grammar.tags import TagRules
from thinksplit.call_grammar.values import ANY_ARGUMENTS
from thinksplit.engines.guides import MAX_CHARACTERS
from thinksplit.split.calls.schema import Shape
from thinksplit.split.compiled_family import CompiledFamily
from thinksplit.split.syntax import (
    BareKeySyntax,
    CallLabel,
    ElementSyntax,
    PythonSyntax,
    TagSyntax,
    write_json,
)

Function = dict[str, Any]
"""What a tool has under `function`."""

# These letters stand in a frame for what the model chooses. No marker is in Glagolitic.
_NAME, _ID, _POSITION = "\u2c00\u2c01\u2c02"
_SLOTS = {_ID: "/[a-zA-Z0-9_-]{1,40}/", _POSITION: "/[0-9]{1,4}/"}
# A step takes some ten microseconds.
_STEPS_FOR_A_TOOL, _STEPS_FOR_ALL = 30_000, 200_000
_NO_PARAMETERS: dict[str, Any] = {"properties": {}}


@dataclass(frozen=True)
class CallGrammar:
    opening: str
    """The text with which it begins, whichever tool is called."""
    unenforced: tuple[str, ...]
    """What a call may still break, each as a tool's name and a path in its parameters."""
    _before_name: str
    _rules: str
    _markers: Markers

    @property
    def forced_opening(self) -> str:
        """Up to its last token, it can be written for the model without changing how it is cut."""
        return "".join(self._markers.split(self.opening)[:-1])

    def after(self, written: str) -> str:
        """In Lark, for a turn that ends with this start of `opening`."""
        rest = self._markers.spaced(self._before_name.removeprefix(written), _SLOTS)
        return f"start: {rest} calls\n{self._rules}"


class CallGrammars:
    """For one model whose family has a syntax for calls."""

    def __init__(self, compiled: CompiledFamily) -> None:
        self._family = family = compiled.family
        vocabulary = compiled.lexicon.vocabulary
        ids = {text: id for text, id in vocabulary.added.items() if id in compiled.lexicon.codes}
        # llguidance also takes any added token in angle brackets for a special one.
        special = [it for it in ids if ids[it] in vocabulary.special or it[0] + it[-1] == "<>"]
        self._markers = Markers(ids, special, (text for _, text in family.markers()))
        self._end_ids = compiled.end_ids
        self._end_tokens = [text for text, id in ids.items() if id in compiled.end_ids]
        frames = (family.call_frame(CallLabel(id, _POSITION, _POSITION)) for id in (_ID, ""))
        frame, frame_without_id = frames
        assert frame and frame_without_id, "the family has no syntax for calls"
        self._frame, self._frame_without_id = frame, frame_without_id

    def compile(self, functions: Sequence[Function], allows_several: bool) -> CallGrammar:
        """Never fails: a tool whose schema cannot be compiled is held only to its name."""
        # The splitter takes the first of several tools that have one name.
        tools = {it["name"]: it.get("parameters") for it in reversed(functions)}
        schemas = {name: tools[name] or _NO_PARAMETERS for name in reversed(tools)}
        grammar = self._write(schemas, allows_several)
        given_up: dict[str, Any] = {}
        # What compiles in parts may be too much as a whole. The largest schemas then go first.
        by_size = sorted(schemas, key=lambda name: len(json.dumps(schemas[name])))
        while by_size and not probing.compiles(grammar.after("")):
            for _ in range(min(max(len(given_up), 1), len(by_size))):
                given_up[by_size.pop()] = None
            grammar = self._write(schemas | given_up, allows_several)
        return grammar

    def _write(self, schemas: dict[str, Any], allows_several: bool) -> CallGrammar:
        rules, frame, budget = Rules(self._markers), self._frame, Budget(_STEPS_FOR_ALL)
        writer = self._argument_rules(rules)
        heads = {it.head(_NAME)[len(it.before_name) :] for it in (frame, self._frame_without_id)}
        calls: list[str] = []
        unenforced: list[str] = []
        for name, schema in schemas.items():
            arguments, paths = _arguments(rules, writer, schema, budget)
            slots = _SLOTS | {_NAME: lark.quoted(write_json(name)[1:-1])}
            head = " | ".join(self._markers.spaced(each, slots) for each in sorted(heads))
            calls.append(f"({head}) {arguments}")
            unenforced += (quote(name, safe="") + (path or "#") for path in sorted(set(paths)))

        call_close = frame.after_arguments.removesuffix(frame.after_last_call)
        call = f"{rules.one_of(calls)} {self._spaced(call_close)}"
        further, between_calls = "", call_close + frame.before_next_name
        if allows_several and not any(token in between_calls for token in self._end_tokens):
            further = f"({GAP} {self._spaced(frame.before_next_name)} {call})*"
        text = f"calls: {call} {further} {self._spaced(frame.after_last_call)} {self._end()}"
        opening = frame.before_name.partition(_ID)[0].partition(_POSITION)[0]
        rule_text = f"{text}\n{rules.text}"
        return CallGrammar(opening, tuple(unenforced), frame.before_name, rule_text, self._markers)

    def _spaced(self, text: str) -> str:
        """A closer that also ends the turn is left to `_end`."""
        for token in self._end_tokens:
            text = text.partition(token)[0]
        return self._markers.spaced(text, _SLOTS)

    def _end(self) -> str:
        """A model that could not write its usual end token would go on calling.

        The tokenizer's own is allowed wherever a grammar is complete, and must not be listed.
        """
        family = self._family
        closer = self._spaced(family.messages.end if family.messages else family.turn_close)
        others = f"{lark.tokens(self._end_ids[1:])}?" if self._end_ids[1:] else ""
        return f"{GAP} {f'({closer})?' if closer else ''} {others}"

    def _argument_rules(self, rules: Rules) -> ArgumentRules:
        family, syntax = self._family, next(iter(self._family.calls), None)
        bounds = [family.turn_close, *family.turn_ends]
        bounds += [family.messages.end, family.messages.start] if family.messages else []
        bounds += [syntax.open, syntax.close, syntax.call_open, syntax.call_close] if syntax else []
        match syntax:
            case TagSyntax():
                return TagRules(rules, syntax, bounds)
            case ElementSyntax():
                return ElementRules(rules, syntax, bounds)
            case BareKeySyntax():
                unspelled = self._markers.unspelled([*bounds, syntax.quote])
                return BareKeyRules(rules, unspelled, syntax.quote)
            case PythonSyntax():
                return PythonRules(rules, Unspelled(()))
        # Inside a string no marker counts, but the string's last quote could complete one.
        return JsonRules(rules, self._markers.unspelled(it for it in bounds if '"' in it))


def _arguments(
    rules: Rules, writer: ArgumentRules, schema: Any, budget: Budget
) -> tuple[str, list[str]]:
    """The rule for a tool's arguments, and the paths that it does not enforce."""
    writer.unenforced.clear()
    own = Budget(steps := min(_STEPS_FOR_A_TOOL, budget.steps))
    try:
        with suppress(TooComplex, RecursionError), rules.attempt():
            if schema is not None and len(source := json.dumps(schema)) <= MAX_CHARACTERS:
                reader = SchemaReader(json.loads(source), own)
                rule = writer.arguments(reader.read(), Shape.of(schema))
                return rule, reader.unenforced + writer.unenforced
    finally:
        budget.steps -= steps - own.steps
    return writer.arguments(ANY_ARGUMENTS, Shape.of({})), ["#"]
