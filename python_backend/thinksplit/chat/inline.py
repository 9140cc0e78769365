"""Reasoning that a client hands back inside an assistant message's text."""

import re
from unicodedata import east_asian_width

THINK_TAGS = ("<think>", "</think>")
"""`reasoning_format: inline` writes these for every family."""

Markers = tuple[str, str]
Parts = tuple[str, str | None]
"""Reasoning, and the text after it. That is `None` if the reasoning never closed."""

_CODE = r"^[ \t]*(?P<fence>```|~~~).*?(?:^[ \t]*(?P=fence)|\Z)|`[^`\n]*`"
_BEFORE_A_MENTION = tuple(" \t([{“‘„«（「『【")
_AROUND_A_MENTION = tuple("\"'`*_|")
_AFTER_A_MENTION = tuple(" ,.:;?)]}，。：；？、）」』】")


def leading_block(content: str, markers: Markers, *, is_prefill: bool) -> Parts | None:
    """A block at the very start. In a prefill no marker is a mention, since all become tokens."""
    opener, closer = (marker.strip() for marker in markers)
    if not (text := content.lstrip()).startswith(opener):
        return None
    text = text.removeprefix(opener)
    for found in re.finditer(re.escape(closer), text):
        if is_prefill or _neighbours(found) != ("`", "`"):
            return _parts(found)
    is_mention = text.startswith(_AFTER_A_MENTION) and not is_prefill
    return None if is_mention else (text.lstrip("\n"), None)


def rest_of_block(content: str, markers: Markers, *, is_prefill: bool) -> Parts | None:
    """Raw output has no opener where the prompt wrote it.

    In doubt a marker is a mention, since templates drop what is taken for earlier reasoning.
    """
    opener, closer = (re.escape(marker.strip()) for marker in markers)
    pattern = f"(?P<opener>{opener})|(?P<closer>{closer})" + ("" if is_prefill else f"|{_CODE}")
    for found in re.finditer(pattern, content, re.MULTILINE | re.DOTALL):
        if found["opener"]:
            break
        if found["closer"] and (is_prefill or not _is_mention(found)):
            return _parts(found)
    return None


def _is_mention(marker: re.Match[str]) -> bool:
    before, after = _neighbours(marker)
    is_quoted = before == after and before in _AROUND_A_MENTION
    # Chinese and Japanese put no space before a word, and end a sentence with punctuation.
    is_in_sentence = before.isalpha() and east_asian_width(before) == "W" and after.isalpha()
    return is_quoted or is_in_sentence or before in _BEFORE_A_MENTION or after in _AFTER_A_MENTION


def _neighbours(marker: re.Match[str]) -> tuple[str, str]:
    start, end = marker.span()
    return marker.string[max(start - 1, 0) : start], marker.string[end : end + 1]


def _parts(closer: re.Match[str]) -> Parts:
    text = closer.string
    return text[: closer.start()].strip("\n"), text[closer.end() :].lstrip("\n")
