"""On every template, a random conversation and a random schema reach the prompt whole.

`THINKSPLIT_CHAT_ROUNDS` raises the number of each, for a longer search.
"""

import os
from random import Random

import pytest

from tests import assets
from tests.chat.inventing import Conversation, Parameters
from tests.chat.support import TOOLS, chat, say
from thinksplit.chat import Thinking

pytestmark = pytest.mark.slow

ROUNDS = int(os.environ.get("THINKSPLIT_CHAT_ROUNDS", "12"))
TEMPLATES = ["smollm3", *assets.template_names()]
# These list no tools, and their models have no syntax for calls.
WITHOUT_TOOLS = {
    *("cohere", "cohere2", "gemma", "gemma3", "llama3", "llama3_1_v2", "mistral", "mistral_v3"),
    *("mistral_v2", "qwen2", "qwen2_base", "qwen2_5_vl", "smollm2"),
    *(name for name in TEMPLATES if name.startswith(("phi", "olmo3_think"))),
    *(name for name in TEMPLATES if name.startswith(("idefics", "llava", "smolvlm"))),
}
OTHER_TYPE = {"string": "boolean", "boolean": "string", "integer": "number", "number": "integer"}


def template(name):
    """The one that the tests of rendering compile too. No marker is among its control tokens."""
    return chat(name, control_tokens=("<BOS>", "[INST]"))


@pytest.mark.parametrize("name", TEMPLATES)
def test_every_text_of_a_conversation_is_shown(name):
    for seed in range(ROUNDS):
        random = Random(f"{name} {seed}")
        conversation = Conversation(random)
        tools = TOOLS if name not in WITHOUT_TOOLS and random.random() < 0.7 else None
        thinking = Thinking(random.choice([True, False, None]))
        text = template(name).render(conversation.messages, tools=tools, thinking=thinking).text
        missing = [each for each in conversation.wanted if each not in text]
        assert not missing, (seed, conversation.messages)
        assert text.count("Finds a word") == bool(tools), (seed, conversation.messages)


@pytest.mark.parametrize("name", [name for name in TEMPLATES if name not in WITHOUT_TOOLS])
def test_every_part_of_a_schema_is_shown(name):
    def render(schema):
        tool = {"type": "function", "function": {"name": "book", "parameters": schema}}
        return template(name).render([say("user", "Go")], tools=[tool]).text

    for seed in range(ROUNDS):
        parameters = Parameters(Random(f"{name} {seed}"), ("pydantic", "zod")[seed % 2])
        text = render(parameters.schema)
        assert not [each for each in parameters.wanted if each not in text], parameters.schema
        # Each template spells types in its own way, but one that it shows must make a difference.
        for key, kind in parameters.typed:
            assert render(parameters.retyped(key, OTHER_TYPE[kind])) != text, parameters.schema
            assert kind in text.lower(), parameters.schema
