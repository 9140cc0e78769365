# With vLLM's template for tools, which asks for `functools` and writes earlier calls without it.
version: 1
headers: ["<|assistant|>"]
other_headers: ["<|user|>", "<|system|>"]
turn_ends: ["<|end|>"]
calls:
  - {grammar: json, open: "functools", in_list: true}
  - {grammar: json}
detect:
  - template: ["<|assistant|>", "<|end|>", "functools["]
