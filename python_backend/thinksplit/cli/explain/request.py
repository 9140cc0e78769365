"""A request's body in a file, rendered as a server with no flags would render it."""

from typing import Any

from thinksplit.chat import ChatTemplate
from thinksplit.errors import RequestError
from thinksplit.frontend.apis.routes import APIS
from thinksplit.frontend.body import parse_body
from thinksplit.frontend.job import Job
from thinksplit.frontend.settings import FrontendSettings
from thinksplit.textfile import read_json_object, read_text

_BLOCKS_OF_ANTHROPIC = ("tool_use", "tool_result")


def render_request(path: str, api: str | None, template: ChatTemplate) -> tuple[str, Job]:
    """The route that the body was read for, and its job."""
    fields = read_json_object(path)
    route = f"/v1/{api or _api_of(fields)}"
    if route == "/v1/responses" and fields.get("previous_response_id"):
        raise RequestError("only its server has the history of previous_response_id; use --record")
    settings = FrontendSettings()
    return route, parse_body(read_text(path).encode(), APIS[route], settings).job(
        template, settings
    )


def _api_of(fields: dict[str, Any]) -> str:
    """Without any of Anthropic's own fields, both APIs that have `messages` read a body alike."""
    if fields.keys().isdisjoint(("messages", "input", "prompt")):
        raise RequestError("it has none of messages, input and prompt, so it is no request's body")
    if "messages" not in fields:
        return "responses" if "input" in fields else "completions"
    blocks = [
        block for message in _objects(fields, "messages") for block in _objects(message, "content")
    ]
    is_anthropics = (
        "system" in fields
        or "stop_sequences" in fields
        or any("input_schema" in tool for tool in _objects(fields, "tools"))
        or any(block.get("type") in _BLOCKS_OF_ANTHROPIC for block in blocks)
    )
    return "messages" if is_anthropics else "chat/completions"


def _objects(holder: dict[str, Any], name: str) -> list[dict[str, Any]]:
    members = holder.get(name)
    return [each for each in members if isinstance(each, dict)] if isinstance(members, list) else []
