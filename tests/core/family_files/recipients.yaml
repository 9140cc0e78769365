# The format of Muse.
version: 1
headers:
- "<|start|>assistant"
other_headers:
- "<|start|>"
turn_ends:
- "<|eot|>"
messages:
  start: "<|start|>assistant"
  end: "<|eom|>"
  reasoning: " to=self<|message|>"
  answer: " to=user<|message|>"
  preamble: " to=commentary<|message|>"
  call: " to={name}<|message|>"
calls:
- grammar: tags
  open: "<atem:function_calls>\n"
  close: "\n</atem:function_calls>"
  call_open: "<atem:invoke name=\""
  call_close: "</atem:invoke>"
  one_per_block: true
  name_close: "\">\n"
  key_open: "<atem:parameter name=\""
  key_close: "\">"
  value_close: "</atem:parameter>"
