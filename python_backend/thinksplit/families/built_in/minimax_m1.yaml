# Its template does not show that it reasons.
version: 1
headers: ["<beginning_of_sentence>ai name=assistant"]
other_headers: ["<beginning_of_sentence>"]
turn_ends: ["<end_of_sentence>"]
reasoning: {open: "<think>\n", close: "\n</think>\n\n"}
calls:
  - {grammar: json, open: "<tool_calls>\n", close: "\n</tool_calls>", in_lines: true}
detect:
  - template: ["<beginning_of_sentence>ai name=", "<tool_calls>"]
