# Llama 3.x. Most of its calls have no marker.
version: 1
headers: ["<|start_header_id|>assistant<|end_header_id|>"]
other_headers: ["<|start_header_id|>"]
turn_ends: ["<|eot_id|>", "<|eom_id|>", "<|end_of_text|>"]
calls:
  - {grammar: json, arguments_key: parameters}
  - {grammar: json, open: "<|python_tag|>"}
  - {grammar: python}
  - grammar: named_json
    open: "<|python_tag|>"
    call_open: "<function="
    name_close: ">"
    call_close: "</function>"
detect:
  - template: ["<|start_header_id|>", "<|eot_id|>"]
