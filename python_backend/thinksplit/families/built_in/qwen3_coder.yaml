# Qwen3-Coder and Coder-Next.
version: 1
extends: hermes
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
detect:
  - template: ["<|im_start|>", "<tool_call>", "<function=", "<parameter="]
