# The format of MiniCPM5.
version: 1
headers:
- "<|im_start|>assistant"
other_headers:
- "<|im_start|>"
turn_ends:
- "<|im_end|>"
reasoning:
  open: "<think>\n"
  close: "\n</think>\n\n"
calls:
- grammar: tags
  call_open: "<function name=\""
  call_close: "</function>"
  name_close: "\">"
  key_open: "<param name=\""
  key_close: "\">"
  value_close: "</param>"
  cdata: true
