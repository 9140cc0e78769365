# Tool results stand inside the model's turn, which goes on after them with no new header.
version: 1
headers: ["<|turn>model", "<tool_response|>"]
other_headers: ["<|turn>"]
turn_ends: ["<turn|>", "<eos>", "<|tool_response>"]
reasoning: {open: "<|channel>", label: "thought\n", close: "\n<channel|>"}
calls:
  - {grammar: bare_keys, call_open: "<|tool_call>call:", call_close: "<tool_call|>", quote: '<|"|>'}
detect:
  - template: ["<|turn>", "<|tool_call>", "<channel|>"]
