# The format of Olmo 3.
version: 1
headers:
- "<|im_start|>assistant"
other_headers:
- "<|im_start|>"
turn_ends:
- "<|im_end|>"
calls:
- grammar: python
  open: "<function_calls>"
  close: "</function_calls>"
  in_lines: true
