"""Conversations to prompts, through the model's own chat template."""

from thinksplit.chat.format import ChatFormat
from thinksplit.chat.protection import Prompt
from thinksplit.chat.template import ChatTemplate
from thinksplit.chat.thinking import EFFORTS, Thinking

__all__ = ["EFFORTS", "ChatFormat", "ChatTemplate", "Prompt", "Thinking"]
