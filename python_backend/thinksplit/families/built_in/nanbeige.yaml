# Nanbeige4.2, where each request chooses the syntax of calls.
version: 1
extends: qwen3_5
calls:
  - grammar: tags
    open: "<tool_call>\n"
    close: "\n</tool_call>"
    call_open: "<function="
    name_close: ">\n"
    call_close: "</function>"
    key_open: "<parameter="
    key_close: ">"
    value_close: "</parameter>"
    value_newlines: true
    one_per_block: true
  - {grammar: json, open: "<tool_call>\n", close: "\n</tool_call>"}
detect:
  - template: ["<|im_start|>", "<tool_call>", "<function=", "<parameter=", "</think>", "tool_call_format"]
