"""Messages in OpenAI's shape, and real templates to render them with."""

import json
from functools import cache

from tests import assets
from thinksplit.chat import ChatFormat, ChatTemplate
from thinksplit.checkpoint import Checkpoint

SPECIAL_TOKENS = {"bos_token": "<BOS>", "eos_token": "<EOS>"}
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "look_up",
            "description": "Finds a word",
            "parameters": {
                "type": "object",
                "properties": {"word": {"type": "string", "description": "What to find"}},
                "required": ["word"],
            },
        },
    }
]


def say(role, content, **fields):
    return {"role": role, "content": content, **fields}


def call(call_id, arguments, name="look_up"):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": text}}


def result(call_id, content):
    return say("tool", content, tool_call_id=call_id)


def source(name):
    if name == "smollm3":
        return (assets.vocabulary(name) / "chat_template.jinja").read_text(encoding="utf-8")
    return assets.template(name)


@cache
def chat(name, markers=("<think>", "</think>"), control_tokens=(), call_ids="openai"):
    """A vendor's template, with no vocabulary behind it."""
    return ChatTemplate(
        ChatFormat(source(name), SPECIAL_TOKENS, list(control_tokens), markers, call_ids)
    )


@cache
def checkpoint(family):
    return Checkpoint.open(assets.family_folder(family))


def in_order(text, *parts):
    """Whether each part occurs after the one before it."""
    for part in parts:
        _, found, text = text.partition(part)
        if not found:
            return False
    return True
