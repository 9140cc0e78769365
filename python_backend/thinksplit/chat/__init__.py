"""Conversations to prompts, through the model's own chat template."""

from thinksplit.chat.format import ChatFormat
from thinksplit.chat.protection import Prompt
from thinksplit.chat.template import ChatTemplate
from thinksplit.chat.thinking import EFFORTS, TEMPLATE_SWITCHES, Effort, Thinking

__all__ = [
    "EFFORTS",
    "TEMPLATE_SWITCHES",
    "ChatFormat",
    "ChatTemplate",
    "Effort",
    "Prompt",
    "Thinking",
]
