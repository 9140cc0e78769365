version: 1
harmony: true
headers: ["<|start|>assistant"]
other_headers: ["<|start|>"]
turn_ends: ["<|return|>", "<|call|>", "<|endoftext|>"]
detect:
  - template: ["<|start|>", "<|channel|>", "<|message|>"]
  - tokens: ["<|start|>", "<|channel|>", "<|message|>", "<|return|>", "<|call|>"]
