# The format of Kimi K3.
version: 1
headers:
- "<|open|>message role=\"assistant\"<|sep|>"
other_headers:
- "<|open|>message role=\"user\"<|sep|>"
turn_ends:
- "<|end_of_msg|>"
turn_close: "<|close|>message<|sep|>"
reasoning:
  open: "<|open|>think<|sep|>"
  close: "<|close|>think<|sep|>"
answer:
  open: "<|open|>response<|sep|>"
  close: "<|close|>response<|sep|>"
calls:
- grammar: tags
  open: "<|open|>tools<|sep|>"
  close: "<|close|>tools<|sep|>"
  call_open: "<|open|>call tool=\""
  call_close: "<|close|>call<|sep|>"
  name_close: "\"<|sep|>"
  index_open: "\" index=\""
  key_open: "<|open|>argument key=\""
  key_close: "\"<|sep|>"
  value_close: "<|close|>argument<|sep|>"
  type_open: "\" type=\""
