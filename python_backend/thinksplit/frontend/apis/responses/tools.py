"""The tools of the Responses API as plain functions, which are all that models know."""

import json
from typing import Annotated, Literal, NamedTuple

from pydantic import model_validator

from thinksplit.errors import RequestError
from thinksplit.frontend.apis.fields import Fields, Json, Many, at_most, without_nulls
from thinksplit.split.options import MAX_TOOLS

_FREE_TEXT = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}


class Tool(Fields):
    type: str
    name: str = ""
    description: str | None = None
    parameters: Json | None = None
    strict: bool | None = None
    format: Json = {}
    tools: "Tools" = []

    @property
    def is_hosted(self) -> bool:
        """The provider runs it, or only the provider's models know its schema."""
        return self.type not in ("function", "custom", "namespace")

    def echo(self) -> Json:
        always = {"description", "parameters", "strict"} if self.type == "function" else set()
        return self.model_dump(include=always) | self.model_dump(exclude_unset=True)

    @model_validator(mode="after")
    def _refuse_unusable(self) -> "Tool":
        if self.is_hosted and self.name:  # No hosted tool has a name, so this type is misspelled.
            raise ValueError(f"the tool {self.name} has the unknown type {self.type}")
        if not (self.name or self.is_hosted):
            raise ValueError("a tool needs a name, beside its type")
        if any(tool.type == "namespace" for tool in self.tools):
            raise ValueError("a namespace cannot hold another namespace")
        return self


Tools = Annotated[Many[Tool], at_most(MAX_TOOLS, "tools")]


class OfferedTool(NamedTuple):
    namespace: str
    tool: Tool

    def function(self) -> Json:
        """A custom tool takes free text, which becomes its one string argument."""
        description, parameters = self.tool.description, self.tool.parameters
        if self.tool.type == "custom":
            parameters = _FREE_TEXT
            if grammar := self.tool.format.get("definition"):
                description = f"{description or ''}\n\nThe input follows this grammar:\n{grammar}"
        name = flat_name(self.namespace, self.tool.name)
        function = {"name": name, "description": description, "parameters": parameters}
        strict = {"strict": True} if self.tool.strict else {}
        return {"type": "function", "function": without_nulls(function) | strict}


class NamedChoice(Fields):
    type: str
    name: str = ""

    @property
    def is_hosted(self) -> bool:
        return self.type not in ("function", "custom")

    def among(self, offered: dict[str, OfferedTool]) -> Json:
        """A tool in a namespace goes by `namespace.name`, or by its name if no other has it."""
        if self.is_hosted:
            message = f"tool_choice: a choice of type {self.type} is not supported"
            raise RequestError(message, param="tool_choice")
        fitting = [
            name
            for name, (namespace, tool) in offered.items()
            if self.name in (tool.name, f"{namespace}.{tool.name}")
        ]
        if len(fitting) > 1 and self.name not in offered:
            raise RequestError(f"tool_choice: several namespaces have a tool named {self.name}")
        name = fitting[0] if len(fitting) == 1 else self.name
        return {"type": "function", "function": {"name": name}}


class AllowedTools(Fields):
    type: Literal["allowed_tools"]
    mode: Literal["auto", "required"] = "auto"
    tools: Annotated[Many[NamedChoice], at_most(MAX_TOOLS, "tools")]

    def among(self, offered: dict[str, OfferedTool]) -> Json:
        tools = [tool for tool in self.tools if not tool.is_hosted] or self.tools
        allowed = {"mode": self.mode, "tools": [tool.among(offered) for tool in tools]}
        return {"type": "allowed_tools", "allowed_tools": allowed}


def offered_tools(entries: list[Tool]) -> dict[str, OfferedTool]:
    """By the name that the model sees."""
    offered: dict[str, OfferedTool] = {}
    for entry in entries:
        namespace, tools = (entry.name, entry.tools) if entry.type == "namespace" else ("", [entry])
        tools = [tool for tool in tools if not tool.is_hosted]
        if namespace and entry.description and tools:
            # No model knows namespaces, so the first tool of one tells what they all are for.
            about = f"{tools[0].description or ''}\n\nAbout {namespace}: {entry.description}"
            tools = [tools[0].model_copy(update={"description": about.lstrip()}), *tools[1:]]
        for tool in tools:
            if (name := flat_name(namespace, tool.name)) in offered:
                raise RequestError(f"tools: two are named {name}")
            offered[name] = OfferedTool(namespace, tool)
    return offered


def flat_name(namespace: str, name: str) -> str:
    return f"{namespace}__{name}" if namespace else name


def free_text_arguments(text: str) -> str:
    return json.dumps({"input": text}, ensure_ascii=False)


def free_text(arguments: str) -> str:
    """Arguments that are not the one string asked for are passed on as they are."""
    try:
        text = json.loads(arguments)["input"]
        text.encode()
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return arguments
    return str(text)
