# Apriel Thinker 1.5 and 1.6. The first writes the opening phrase itself, and the second is prompted with it.
version: 1
headers: ["<|begin_assistant|>", "<|assistant|>"]
other_headers: ["<|begin_user|>", "<|begin_tool_result|>", "<|user|>", "<|tool_result|>"]
turn_ends: ["<|end|>"]
turn_close: "\n"
reasoning: {open: "Here are my reasoning steps:\n", close: "\n[BEGIN FINAL RESPONSE]\n"}
answer: {close: "\n[END FINAL RESPONSE]"}
calls:
  - {grammar: json, open: "<tool_calls>", close: "</tool_calls>", in_list: true}
detect:
  - template: ["[BEGIN FINAL RESPONSE]", "<tool_calls>"]
