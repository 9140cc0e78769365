# LFM2 and LFM2.5.
version: 1
extends: hermes
reasoning: {open: "<think>", close: "</think>"}
calls:
  - {grammar: python, open: "<|tool_call_start|>", close: "<|tool_call_end|>"}
detect:
  - template: ["<|im_start|>", "<|tool_call_start|>"]
  # Some templates render no calls, though their models write them.
  - template: ["<|im_start|>", "List of tools"]
    tokens: ["<|tool_call_start|>"]
