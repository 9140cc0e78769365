"""What a result says about itself: which repairs were made, and why a call stayed text."""

from typing import Literal

Repair = Literal["name", "head", "syntax", "key", "quote", "escape", "separator", "bracket", "tag"]
TextReason = Literal[
    "example", "draft", "no_name", "unknown_name", "mid_line", "text_follows", "tools_off"
]

REPAIRS: dict[Repair, str] = {
    "name": "a namespace or framing was taken off a name, or a namespace was supplied",
    "head": "the framing around a name was damaged",
    "syntax": "the call or its arguments were not in the family's own syntax",
    "key": "the framing around a key was damaged",
    "quote": "a quote was missing, doubled or not escaped",
    "escape": "a string held a raw control character or an invalid escape",
    "separator": "a comma or a colon was missing or doubled",
    "bracket": "a bracket was missing or doubled",
    "tag": "a closing tag was missing, doubled or misspelt",
}

TEXT_REASONS: dict[TextReason, str] = {
    "example": "it stood in Markdown code",
    "draft": "it stood in the reasoning, and the turn did not end on it",
    "no_name": "it ended or broke before a name was known",
    "unknown_name": "it had no marker, and its name was not offered",
    "mid_line": "it had no marker, and did not start its line",
    "text_follows": "it had no marker, and stood between other text",
    "tools_off": "no tool was offered, or tool_choice was none",
}
