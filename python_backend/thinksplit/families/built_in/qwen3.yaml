# Qwen3 (hybrid, Thinking, Instruct, VL, Omni) and QwQ.
version: 1
extends: hermes
reasoning: {open: "<think>\n", close: "\n</think>\n\n"}
detect:
  - template: ["<|im_start|>", "<tool_call>", "<args-json-object>", "</think>"]
  - template: ["<|im_start|>", "<tool_call>", "<args-json-object>"]
    tokens: ["<think>", "</think>"]
