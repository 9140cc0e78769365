# Granite 3.x. Its templates describe reasoning and calls, and write neither.
version: 1
headers: ["<|start_of_role|>assistant<|end_of_role|>"]
other_headers: ["<|start_of_role|>"]
turn_ends: ["<|end_of_text|>"]
reasoning: {open: "<think>", close: "</think>"}
answer: {open: "<response>", close: "</response>"}
calls:
  - {grammar: json, open: "<|tool_call|>", in_list: true}
detect:
  - template: ["<|start_of_role|>", "<|tool_call|>"]
