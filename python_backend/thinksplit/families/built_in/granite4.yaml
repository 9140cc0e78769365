version: 1
extends: granite3
answer: null
calls:
  - {grammar: json, open: "<tool_call>\n", close: "\n</tool_call>"}
detect:
  - template: ["<|start_of_role|>", "<tool_call>", "<args-json-object>"]
