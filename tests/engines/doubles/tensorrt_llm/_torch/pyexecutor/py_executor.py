"""What the workers import. Upstream's pulls in its server, and with it the `openai` package."""

from openai.types.responses.response_content_part_added_event import PartReasoningText

__all__ = ["PartReasoningText"]
