# The format of Solar Open.
version: 1
headers:
- "<|begin|>assistant"
other_headers:
- "<|begin|>"
turn_ends:
- "<|calls|>"
messages:
  start: "<|begin|>assistant"
  end: "<|end|>"
  reasoning: "<|think|>"
  answer: "<|content|>"
  call: "<|tool_calls|>"
calls:
- grammar: named_json
  call_open: "<|tool_call:begin|>"
  call_close: "<|tool_call:end|>"
  name_close: "<|tool_call:args|>"
  id_close: "<|tool_call:name|>"
