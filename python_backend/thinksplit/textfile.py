"""Reading the files that operators write, whichever editor saved them."""

import codecs
import json
from pathlib import Path
from typing import Any

from thinksplit.errors import SetupError


def read_text(path: str | Path) -> str:
    """The file's text with plain newlines. UTF-8, or UTF-16 as Windows shells write it."""
    try:
        data = Path(path).expanduser().read_bytes()
    except OSError as error:
        raise SetupError(f"{path}: {error.strerror}") from None
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise SetupError(f"{path}, line {line}: not valid text; save the file as UTF-8") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_json_object(path: str | Path) -> dict[str, Any]:
    try:
        value = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise SetupError(f"{path}, line {error.lineno}: {error.msg}") from None
    if not isinstance(value, dict):
        raise SetupError(f"{path}: expected a JSON object")
    return value
