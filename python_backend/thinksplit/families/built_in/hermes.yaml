# ChatML with JSON calls and no reasoning: Qwen2.5 and Hermes.
version: 1
headers: ["<|im_start|>assistant"]
other_headers: ["<|im_start|>"]
turn_ends: ["<|im_end|>", "<|endoftext|>"]
calls:
  - {grammar: json, open: "<tool_call>\n", close: "\n</tool_call>"}
detect:
  - template: ["<|im_start|>", "<tool_call>", "<args-json-object>"]
  - template: ["<|im_start|>", "<tool_call>", "<args-dict>"]
