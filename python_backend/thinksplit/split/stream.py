"""One generation being split."""

from enum import Enum


class Phase(Enum):
    UNDECIDED = "undecided"
    REASONING = "reasoning"
    ANSWER = "answer"


class Place(Enum):
    REASONING = "reasoning"
    CONTENT = "content"
    CALL = "call"
    FRAMING = "framing"
