"""The grammars of tool calls. Whatever the syntax, arguments leave as JSON text, as they come."""
