"""Colour for the commands that print a model's text."""

import os
import sys


def styled(text: str, style: str) -> str:
    """`style` is an ANSI code. A pipe gets plain text, and so does whoever sets `NO_COLOR`."""
    has_colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    return f"\x1b[{style}m{text}\x1b[0m" if has_colour else text
