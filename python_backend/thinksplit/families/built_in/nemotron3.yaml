# Nemotron 3 and 3.5.
version: 1
extends: qwen3_5
reasoning: {close: "\n</think>\n"}
detect:
  - template:
      ["<|im_start|>", "<tool_call>", "<function=", "<parameter=", "</think>", "truncate_history_thinking"]
