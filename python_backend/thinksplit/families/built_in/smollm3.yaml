version: 1
extends: qwen3
turn_ends: ["<|im_end|>", "<|end_of_text|>"]
reasoning: {close: "\n</think>\n"}
detect:
  - template: ["<|im_start|>", "<tool_call>", "</think>", "xml_tools", "/no_think"]
