# Its template takes earlier reasoning only in a shape of its own, so that cannot be learned.
version: 1
headers: ["<|assistant_start|>"]
other_headers: ["<|user_start|>", "<|system_start|>", "<|developer_start|>"]
turn_ends: ["<|assistant_end|>"]
reasoning: {open: "<|inner_prefix|>", close: "<|inner_suffix|>"}
calls:
  - {grammar: json, open: "<|tools_prefix|>", close: "<|tools_suffix|>", in_list: true, name_is_key: true}
detect:
  - template: ["<|assistant_start|>", "<|inner_prefix|>", "<|tools_prefix|>"]
