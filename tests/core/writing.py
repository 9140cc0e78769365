"""Writing a turn as a model of some family would.

The common syntaxes are spelled here, and not as a family writes them, so that reading is tested on
both spellings: Python's own quotes, several calls in one block, and other numbers in ids.
"""

import json

from thinksplit.split.syntax import (
    BareKeySyntax,
    Call,
    JsonSyntax,
    NamedJsonSyntax,
    PythonSyntax,
    TagSyntax,
)


def write_turn(family, reasoning, content, calls, syntax=None):
    if heads := family.messages:
        messages = [heads.reasoning + reasoning] if reasoning else []
        head = (heads.preamble if calls else "") or heads.answer
        messages += [head + content] if content else []
        messages += [write_calls(family, calls)] if calls else []
        return (heads.end + heads.start).join(messages)
    block = family.reasoning
    thinking = block.open + block.label + reasoning + block.close if reasoning else ""
    content = family.forcing.before_answer + content if content else ""
    return thinking + content + write_calls(family, calls, syntax)


def write_calls(family, calls, syntax=None):
    """`calls` are pairs of a name and a mapping."""
    if not calls:
        return ""
    syntax = syntax or next(iter(family.calls), None)
    if family.messages or not _has_other_spelling(syntax):
        return family.write_calls([Call(*call) for call in calls], syntax)
    texts = [syntax.call_open + _call(syntax, *call) + syntax.call_close for call in calls]
    if isinstance(syntax, PythonSyntax) or getattr(syntax, "in_list", False):
        return f"{syntax.open}[{', '.join(texts)}]{syntax.close}"
    if isinstance(syntax, JsonSyntax):
        return "\n".join(syntax.open + text + syntax.close for text in texts)
    return syntax.open + "\n".join(texts) + syntax.close


def write_arguments(syntax, arguments):
    """What stands between a forced call's `after_name` and `after_arguments`."""
    match syntax:
        case _ if not _has_other_spelling(syntax):
            return syntax.write_arguments(arguments)
        case TagSyntax():
            return "".join(_tagged(syntax, key, value) for key, value in arguments.items())
        case PythonSyntax():
            return ", ".join(f"{key}={value!r}" for key, value in arguments.items())
        case BareKeySyntax():
            return _bare(syntax.quote, arguments)[1:-1]
    return _json(arguments)


def _has_other_spelling(syntax):
    rare = (
        "id_key",
        "name_is_key",
        "in_lines",
        "id_close",
        "index_open",
        "type_open",
        "cdata",
        "item",
    )
    return not any(getattr(syntax, field, None) for field in rare) and (
        getattr(syntax, "name_key", "name") == "name"
    )


def _call(syntax, name, arguments):
    text = write_arguments(syntax, arguments)
    match syntax:
        case JsonSyntax():
            return f'{{"name": "{name}", "{syntax.arguments_key}": {text}}}'
        case NamedJsonSyntax():
            head = f"{syntax.id_prefix}{name}:7" if syntax.id_prefix else name
            return head + syntax.name_close + text + syntax.arguments_close
        case TagSyntax():
            return name + syntax.name_close + text
        case PythonSyntax():
            return f"{name}({text})"
    return f"{name}{{{text}}}"


def _tagged(syntax, key, value):
    is_text = isinstance(value, str)
    key_close = syntax.key_close if is_text else syntax.json_key_close or syntax.key_close
    text = value if is_text else _json(value)
    text = f"\n{text}\n" if syntax.value_newlines else text
    return f"{syntax.key_open}{key}{key_close}{syntax.value_open}{text}{syntax.value_close}\n"


def _bare(quote, value):
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_bare(quote, item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(_bare(quote, item) for item in value) + "]"
    return quote + value + quote if isinstance(value, str) else _json(value)


def _json(value):
    return json.dumps(value, ensure_ascii=False)
