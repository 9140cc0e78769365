# GLM-4.5 and later. The next speaker's token ends the turn.
version: 1
headers: ["<|assistant|>"]
other_headers: ["<|system|>"]
turn_ends: ["<|user|>", "<|observation|>", "<|endoftext|>"]
reasoning: {open: "<think>", close: "</think>"}
calls:
  - grammar: tags
    call_open: "<tool_call>"
    name_close: "\n"
    call_close: "</tool_call>"
    key_open: "<arg_key>"
    key_close: "</arg_key>"
    value_open: "<arg_value>"
    value_close: "</arg_value>"
detect:
  - template: ["<|assistant|>", "<|observation|>", "<arg_key>"]
