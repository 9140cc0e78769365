"""Random conversations, and schemas as Pydantic and Zod write them."""

import json
from itertools import count

from tests.chat.support import call, result, say

_MENTIONS = (
    "",
    "",
    " `</think>` then",
    " up to </think> and",
    " <think>x</think>",
    " <channel|> or",
)
_KEYWORD_NAMES = ("description", "type", "properties", "required", "items", "nullable", "default")
_SCALARS = ("string", "integer", "number", "boolean")


class Inventor:
    """`wanted` collects the texts, each of which is unique."""

    def __init__(self, random):
        self.random = random
        self.wanted = []
        self._numbers = count()

    def word(self, kind):
        self.wanted.append(f"{kind}_{next(self._numbers)}_q")
        return self.wanted[-1]

    def chance(self, share):
        return self.random.random() < share


class Conversation(Inventor):
    """Roles in any order, with blank messages, and results that are late, missing or stray."""

    def __init__(self, random):
        super().__init__(random)
        self.messages, self._open_calls = [], []
        steps = [self._instruct, self._ask, self._ask, self._answer, self._call, self._return]
        for _ in range(random.randint(1, 9)):
            random.choice(steps)()

    def _text(self, kind):
        if self.chance(0.12):
            return ""
        first = self.word(kind)
        self.wanted[-1] = f'{first}{self.random.choice(_MENTIONS)} "quoted"\\\n{first}'
        return self.wanted[-1]

    def _instruct(self):
        self.messages.append(say(self.random.choice(["system", "developer"]), self._text("rule")))

    def _ask(self):
        self.messages.append(say("user", self._text("question")))

    def _answer(self, **fields):
        text = self._text("answer")
        if self.chance(0.25):
            text = f"<think>\nHmm.\n</think>\n\n{text}"
        elif self.chance(0.3):
            fields["reasoning_content"] = "Hmm."
        self.messages.append(say("assistant", text, **fields))

    def _call(self):
        ids = [f"call_{next(self._numbers)}" for _ in range(self.random.randint(1, 3))]
        self._answer(tool_calls=[call(each, {"word": self.word("argument")}) for each in ids])
        self._open_calls += ids
        while self._open_calls and self.chance(0.75):
            self._return()

    def _return(self):
        self.random.shuffle(self._open_calls)
        call_id = self._open_calls.pop() if self._open_calls else "lost"
        self.messages.append(result(call_id, self._text("result")))


class Parameters(Inventor):
    """`typed` pairs each scalar property's name with its type."""

    def __init__(self, random, style):
        super().__init__(random)
        self.typed = []
        self._is_pydantic = style == "pydantic"
        self._definitions = {}
        self.schema = self._object(0)
        if self._definitions:
            self.schema["$defs" if self._is_pydantic else "definitions"] = self._definitions
        if not self._is_pydantic:
            self.schema["$schema"] = "http://json-schema.org/draft-07/schema#"

    def _object(self, depth):
        properties = {}
        for _ in range(self.random.randint(1, 3)):
            unused = [name for name in _KEYWORD_NAMES if name not in properties]
            is_keyword = self.chance(0.2)
            name = self.random.choice(unused) if is_keyword else self.word("name")
            schema = self._any(depth + 1, None if is_keyword else name)
            if is_keyword or self.chance(0.4):
                schema = schema | {"description": self.word("about")}
            if self._is_pydantic and "$ref" not in schema:
                schema = schema | {"title": name.replace("_", " ").title()}
            properties[name] = schema
        required = [name for name in properties if self.chance(0.5)]
        closed = {} if self._is_pydantic else {"additionalProperties": False}
        return {"type": "object", "properties": properties, "required": required, **closed}

    def _any(self, depth, name=None):
        flat = [self._scalar, self._scalar, self._enum, self._const]
        nested = [self._model, self._array, self._optional, self._union, self._mapping]
        return self.random.choice(flat + (nested if depth < 4 else []))(depth, name)

    def _scalar(self, depth, name):
        kind = self.random.choice(_SCALARS)
        if name:
            self.typed.append((name, kind))
        if kind == "string" and self.chance(0.6):
            keyword = self.random.choice(["default", "pattern"])
            return {"type": kind, keyword: self.word(keyword)}
        if kind == "integer" and self.chance(0.6):
            return {"type": kind, self.random.choice(["default", "minimum"]): self._number()}
        return {"type": kind}

    def _number(self):
        self.wanted.append(str(7_000_000 + next(self._numbers)))
        return int(self.wanted[-1])

    def _enum(self, depth, name):
        if self.chance(0.3):
            schema = {"type": "integer", "enum": [self._number(), self._number()]}
        else:
            schema = {"type": "string", "enum": [self.word("choice"), self.word("choice")]}
        if self.chance(0.5):
            schema["default"] = self.random.choice([None, schema["enum"][0]])
        return self._defined(schema) if self._is_pydantic and self.chance(0.5) else schema

    def _const(self, depth, name):
        return {"const": self.word("constant")} | ({"type": "string"} if self.chance(0.5) else {})

    def _model(self, depth, name):
        if self._definitions and self.chance(0.2):
            return self._reference(self.random.choice(list(self._definitions)))
        schema = self._object(depth)
        if not self._is_pydantic and self.chance(0.7):
            return schema
        reference = self._defined(schema)
        if self.chance(0.25):
            schema["properties"][self.word("children")] = {"type": "array", "items": reference}
        return {"allOf": [reference]} if self.chance(0.2) else reference

    def _defined(self, schema):
        name = f"Model{len(self._definitions)}"
        self._definitions[name] = schema
        return self._reference(name)

    def _reference(self, name):
        return {"$ref": f"#/{'$defs' if self._is_pydantic else 'definitions'}/{name}"}

    def _array(self, depth, name):
        items = self._model(depth, None) if self.chance(0.5) else self._any(depth + 1)
        return {"type": "array", "items": items}

    def _optional(self, depth, name):
        inner = self._any(depth + 1, name)
        if self._is_pydantic or not isinstance(inner.get("type"), str):
            return {"anyOf": [inner, {"type": "null"}], "default": None}
        return inner | {"type": [inner["type"], "null"]}

    def _union(self, depth, name):
        return {self.random.choice(["anyOf", "oneOf"]): [self._any(depth + 1) for _ in range(2)]}

    def _mapping(self, depth, name):
        return {"type": "object", "additionalProperties": self._any(depth + 1)}

    def retyped(self, name, kind):
        """The schema with another type for one scalar property."""

        def change(node):
            schema = node.get(name) if isinstance(node.get(name), dict) else None
            while schema and "anyOf" in schema:
                schema = schema["anyOf"][0]
            if schema:
                is_list = isinstance(schema["type"], list)
                schema["type"] = [kind, "null"] if is_list else kind
            return node

        return json.loads(json.dumps(self.schema), object_hook=change)
