"""Well-formed calls with one piece of their framing damaged, and what becomes of them.

`scripts/fuzz.py --damage` prints the shares. A case follows from its grammar and number alone.
"""

import json
import random
import re
from typing import NamedTuple

from tests.core.models import Outcome, model, random_groups, tool
from tests.core.writing import write_calls
from thinksplit.split.family import (
    BareKeySyntax,
    JsonSyntax,
    NamedJsonSyntax,
    PythonSyntax,
    TagSyntax,
)

# Each grammar has a family for every way in which its markers differ.
GRAMMARS = {
    "json": ("qwen3", "llama3"),
    "named_json": ("deepseek_r1", "deepseek_v3_1", "mistral", "kimi_k2"),
    "tags": ("qwen3_5", "glm", "deepseek_v4", "minimax_m2"),
    "python": ("lfm2",),
    "bare_keys": ("gemma4",),
    "harmony": ("gpt_oss",),
}

_STRINGS = {"type": "array", "items": {"type": "string"}}
_OPTIONS = tool("", depth="integer", mode="string")["function"]["parameters"]
_EDITS = {"type": "array", "items": tool("", old="string", new="string")["function"]["parameters"]}
TOOLS = [
    tool("run_shell", command="string", timeout="integer", quiet="boolean"),
    tool("save_note", name="string", text="string", labels=_STRINGS),
    tool("search", query="string", limit="integer", options=_OPTIONS),
    tool("edit_file", path="string", edits=_EDITS, scale="number"),
    tool("list_ports"),
]
_TEXTS = [
    *("Oban", "Port Ellen", "log/today.txt", "rm -r old", "12 Harbour Street", "été 🦀"),
    *('say "hi" now', "it's late, go", "a: b", "Moor at six.\nLeave at nine.", "C:\\data"),
    *("<p>salt</p>", "f(x) = [1, 2]", '{"k": "v"}', "https://example.com/a?b=c"),
]


class Piece(NamedTuple):
    text: str
    kind: str = "sign"
    """A `marker`, a `sign` such as a quote, a `word` that is a name or a key, or `data`."""

    @property
    def damages(self):
        return {
            "marker": ("drop", "double", "shorten"),
            "sign": ("drop", "double"),
            "word": ("quote",),
            "data": (),
        }[self.kind]


class Case:
    def __init__(self, grammar, number):
        self.rng = rng = random.Random(f"{grammar} {number}")
        self.subject = model(GRAMMARS[grammar][number % len(GRAMMARS[grammar])])
        family = self.subject.family
        self.calls = [self._call() for _ in range(rng.choice((1, 1, 1, 2)))]
        pieces = [piece for piece in _block(family, self.calls) if piece.text]
        assert "".join(piece.text for piece in pieces) == write_calls(family, self.calls)
        choices = [(at, each) for at, piece in enumerate(pieces) for each in piece.damages]
        at, self.damage = rng.choice(choices)
        self.piece = pieces[at]
        texts = [piece.text for piece in pieces]
        self.before, self.after = "".join(texts[:at]), "".join(texts[at + 1 :])
        if self.damage == "drop" and self.before.endswith("\n"):
            self.after = self.after.removeprefix("\n")  # A tag goes with its line.
        self.text = self.before + self._damaged(self.piece.text) + self.after

    @property
    def may_be_recovered(self):
        """The rules read no call without a real opener, and never close a string that ends one."""
        family, piece = self.subject.family, self.piece.text
        syntax = family.calls[0] if family.calls else None
        opener = (syntax.open or syntax.call_open).strip() if syntax else "<|channel|>"
        if not opener:  # Then the head has to be whole.
            is_unopened = self.before.rpartition("\n")[2].count(":") < 2
        else:
            is_unopened = piece == opener and self.damage != "double"
        is_quote = piece in ('"', "'", getattr(syntax, "quote", None))
        rest_of_call = re.split(r"\n|, \w+\(|\[TOOL_CALLS\]|call_?[|｜]>|end[|｜]>", self.after)[0]
        return not (
            is_unopened or (is_quote and self.damage == "drop" and piece not in rest_of_call)
        )

    @property
    def is_well_formed_all_the_same(self):
        """MiniMax's `">` twice is just how a value that starts with `">` is written."""
        return (self.damage, self.piece.text) == ("double", '">') and "<parameter" in self.before

    def _call(self):
        function = self.rng.choice(TOOLS)["function"]
        return function["name"], self._value(function["parameters"])

    def _value(self, schema):
        rng = self.rng
        match schema["type"]:
            case "object":
                members = list(schema["properties"].items())
                kept = [each for at, each in enumerate(members) if not at or rng.random() < 0.6]
                return {key: self._value(member) for key, member in kept}
            case "array":
                return [self._value(schema["items"]) for _ in range(rng.randint(1, 2))]
            case "string":
                return rng.choice(_TEXTS)
            case "boolean":
                return rng.random() < 0.5
        return rng.randrange(-9, 99) + (0.5 if schema["type"] == "number" else 0)

    def _damaged(self, text):
        match self.damage:
            case "double":
                return text * 2
            case "shorten":
                return text[: -self.rng.randint(1, min(3, len(text) - 1))]
            case "quote":
                return self.rng.choice(('"{}"', "'{}'")).format(text)
        return ""

    def split(self):
        subject = self.subject
        prompt, ids = subject.encode(subject.header), subject.encode(self.text)
        result = subject.splitter.split(prompt, ids, tools=TOOLS)
        groups = random_groups(ids, self.rng) if self.rng.random() < 0.5 else [[id] for id in ids]
        assert subject.run(prompt, groups, tools=TOOLS) == Outcome.of(result), self.text
        return result

    def verdict(self):
        """`recovered`, `refused` if a call stayed text or is not valid JSON, or `wrong`."""
        _, content, calls = Outcome.of(self.split()).parts
        if calls == self.calls:
            return "refused" if content else "recovered"
        runnable = [call for call in calls if not isinstance(call[1], str)]
        is_accounted_for = content or len(runnable) < len(calls)
        is_safe = all(call in self.calls for call in runnable) and is_accounted_for
        return "refused" if is_safe else "wrong"


def _marker(text):
    """A marker's own whitespace is not damaged."""
    core = text.strip()
    before, _, after = text.partition(core) if core else (text, "", "")
    kind = "marker" if len(core) > 1 else "sign"
    return [Piece(before, "data"), Piece(core, kind), Piece(after, "data")]


def _joined(separator, groups):
    return [piece for at, group in enumerate(groups) for piece in (*separator * bool(at), *group)]


def _block(family, calls):
    if family.harmony:
        between = [*_marker("<|end|>"), *_marker("<|start|>assistant")]
        return _joined(between, [_message(*call) for call in calls])
    syntax = family.calls[0]
    open, close = _marker(syntax.open), _marker(syntax.close)
    each = [
        [*_marker(syntax.call_open), *_call(syntax, *call), *_marker(syntax.call_close)]
        for call in calls
    ]
    if isinstance(syntax, PythonSyntax):
        return [*open, Piece("["), *_joined(_marker(", "), each), Piece("]"), *close]
    if isinstance(syntax, JsonSyntax):
        return _joined(_marker("\n"), [[*open, *call, *close] for call in each])
    return [*open, *_joined(_marker("\n"), each), *close]


def _message(name, arguments):
    head = ("<|channel|>", "commentary ", "to=", "functions.")
    tail = (" <|constrain|>", "json", "<|message|>")
    pieces = [*map(_marker, head), [Piece(name, "word")], *map(_marker, tail), _json(arguments)]
    return _joined([], pieces)


def _call(syntax, name, arguments):
    word = Piece(name, "word")
    match syntax:
        case JsonSyntax():
            return _json({"name": name, syntax.arguments_key: arguments})
        case NamedJsonSyntax():
            number = _marker(":7" if syntax.id_prefix else "")
            head = [*_marker(syntax.id_prefix), word, *number, *_marker(syntax.name_close)]
            return [*head, *_json(arguments), *_marker(syntax.arguments_close)]
        case TagSyntax():
            members = [_tagged(syntax, *member) for member in arguments.items()]
            return [word, *_marker(syntax.name_close), *_joined([], members)]
        case PythonSyntax():
            members = [[Piece(k, "word"), Piece("="), *_python(v)] for k, v in arguments.items()]
            return [word, Piece("("), *_joined(_marker(", "), members), Piece(")")]
        case BareKeySyntax():
            return [word, *_bare(syntax.quote, arguments)]


def _tagged(syntax, key, value):
    is_text = isinstance(value, str)
    key_close = syntax.key_close if is_text else syntax.json_key_close or syntax.key_close
    text = value if is_text else json.dumps(value, ensure_ascii=False)
    return [
        *(*_marker(syntax.key_open), Piece(key, "word"), *_marker(key_close)),
        *(
            *_marker(syntax.value_open),
            Piece(f"\n{text}\n" if syntax.value_newlines else text, "data"),
        ),
        *_marker(syntax.value_close + "\n"),
    ]


def _literal(value, write_key, write_scalar, gap):
    def inner(item):
        return _literal(item, write_key, write_scalar, gap)

    if isinstance(value, dict):
        members = [[*write_key(k), *_marker(":" + gap), *inner(v)] for k, v in value.items()]
        return [Piece("{"), *_joined(_marker("," + gap), members), Piece("}")]
    if isinstance(value, list):
        return [Piece("["), *_joined(_marker("," + gap), map(inner, value)), Piece("]")]
    return write_scalar(value)


def _with_quotes(write):
    def pieces(value):
        text = write(value)
        if isinstance(value, str):
            return [Piece(text[0]), Piece(text[1:-1], "data"), Piece(text[-1])]
        return [Piece(text, "data")]

    return pieces


def _json(value):
    write = _with_quotes(lambda item: json.dumps(item, ensure_ascii=False))
    return _literal(value, write, write, " ")


def _python(value):
    return _literal(value, _with_quotes(repr), _with_quotes(repr), " ")


def _bare(quote, value):
    def scalar(item):
        if isinstance(item, str):
            return [*_marker(quote), Piece(item, "data"), *_marker(quote)]
        return [Piece(json.dumps(item), "data")]

    return _literal(value, lambda key: [Piece(key, "word")], scalar, "")
