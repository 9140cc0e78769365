# Kimi K2, K2-Thinking and K2.5. The model writes each call's id, which holds its name.
version: 1
headers: ["<|im_assistant|>assistant<|im_middle|>"]
other_headers: ["<|im_user|>", "<|im_system|>"]
turn_ends: ["<|im_end|>"]
reasoning: {open: "<think>", close: "</think>"}
calls:
  - grammar: named_json
    open: "<|tool_calls_section_begin|>"
    close: "<|tool_calls_section_end|>"
    call_open: "<|tool_call_begin|>"
    id_prefix: "functions."
    name_close: "<|tool_call_argument_begin|>"
    call_close: "<|tool_call_end|>"
detect:
  - template: ["<|im_assistant|>", "<|tool_calls_section_begin|>", "<|tool_call_argument_begin|>"]
