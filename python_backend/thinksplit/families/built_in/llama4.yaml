# Its templates write only one of the syntaxes that the model uses.
version: 1
headers: ["<|header_start|>assistant<|header_end|>"]
other_headers: ["<|header_start|>"]
turn_ends: ["<|eot|>", "<|eom|>", "<|end_of_text|>"]
calls:
  - {grammar: json, arguments_key: parameters}
  - {grammar: python}
  - {grammar: python, open: "<|python_start|>", close: "<|python_end|>"}
  - {grammar: json, open: "<|python_start|><|python_end|>", in_lines: true}
detect:
  - template: ["<|header_start|>", "<|eot|>"]
