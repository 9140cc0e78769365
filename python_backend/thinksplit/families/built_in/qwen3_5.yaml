# Qwen3.5, 3.6 and 3.8.
version: 1
extends: qwen3_coder
reasoning: {open: "<think>\n", close: "\n</think>\n\n"}
detect:
  - template: ["<|im_start|>", "<tool_call>", "<function=", "<parameter=", "</think>"]
