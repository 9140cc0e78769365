"""Jinja as transformers sets it up, for templates that come from strangers."""

import json
import traceback
from collections.abc import Mapping
from datetime import datetime
from typing import Any, NoReturn

from jinja2 import TemplateSyntaxError, meta, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from thinksplit.errors import RequestError, SetupError

Message = dict[str, Any]


class TemplateFailure(RequestError):
    """The template tripped over its input, as opposed to refusing it in words."""


class Verbatim(str):
    """Text that `tojson` passes on as it is."""


class SandboxedTemplate:
    def __init__(self, source: str, special_tokens: Mapping[str, str]) -> None:
        try:
            tree = _JINJA.parse(source)
            self.strings = {
                node.value for node in tree.find_all(nodes.Const) if isinstance(node.value, str)
            }
            """The string constants in its expressions."""
            self.variables = meta.find_undeclared_variables(tree)
            """The variables that it may read."""
            self._template = _JINJA.from_string(tree)
        except TemplateSyntaxError as error:
            raise SetupError(f"the chat template, line {error.lineno}: {error.message}") from None
        except SyntaxError as error:  # Jinja leaves a misplaced `break` for Python to find.
            raise SetupError(f"the chat template: {error.msg}") from None
        except RecursionError:
            raise SetupError("the chat template nests too deeply") from None
        self.source = source
        self._defaults: dict[str, Any] = {
            "tools": None,
            "documents": None,
            "add_generation_prompt": True,
        }
        self._special_tokens = special_tokens
        self._takes_parts = False
        question = {"role": "user", "content": "Zquery"}
        if not self.probe([question]) and self.probe([question], tools=[]):
            self._defaults["tools"] = []  # A template for tool use may take them for granted.
        if "Zquery" not in self.probe([question]):
            self._takes_parts = "Zquery" in self.probe([_in_parts(question)])

    def render(self, messages: list[Message], variables: Mapping[str, Any]) -> str:
        if self._takes_parts:  # The templates of some vision models read no plain string.
            messages = list(map(_in_parts, messages))
        context = {**self._special_tokens, **self._defaults, **variables, "messages": messages}
        try:
            return self._template.render(context)
        except RequestError:
            raise
        except Exception as error:  # A template is a program, and odd data can fail it in any way.
            frames = traceback.extract_tb(error.__traceback__)
            lines = [frame.lineno for frame in frames if frame.filename == "<template>"]
            place = f", line {lines[-1]}" if lines else ""
            raise TemplateFailure(f"the chat template failed{place}: {error}") from None

    def probe(self, messages: list[Message], **variables: Any) -> str:
        """Render a sample conversation. Returns "" if the template fails on it or refuses it."""
        try:
            return self.render(messages, variables | {"strftime_now": _ANY_DAY.strftime})
        except RequestError:
            return ""


class _GenerationBlocks(Extension):
    """`{% generation %}` marks the assistant's text for training, and changes no output."""

    tags = {"generation"}  # noqa: RUF012 (Jinja declares it so)

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.Scope(body, lineno=line)


def _in_parts(message: Message) -> Message:
    return message | {"content": [{"type": "text", "text": message["content"] or ""}]}


def _raise_exception(message: object) -> NoReturn:
    raise RequestError(f"the chat template refused the request: {message}")


def _tojson(
    value: Any,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """Jinja's own filter escapes HTML and sorts keys."""
    if isinstance(value, Verbatim):
        return value
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


_ANY_DAY = datetime(2026, 1, 1)
"""Probes are compared with each other, so their clock stands still."""

_JINJA = ImmutableSandboxedEnvironment(
    trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationBlocks, loopcontrols]
)
_JINJA.filters.update(tojson=_tojson, from_json=json.loads)
_JINJA.globals.update(
    raise_exception=_raise_exception,
    strftime_now=lambda pattern: datetime.now().strftime(pattern),
    # The class itself would let `dict.update(message, ...)` through the immutable sandbox.
    dict=lambda *args, **kwargs: dict(*args, **kwargs),
)
TEMPLATE_FUNCTIONS = frozenset(_JINJA.globals)
