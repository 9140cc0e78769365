# The Harmony format.
version: 1
headers: ["<|start|>assistant"]
other_headers: ["<|start|>"]
turn_ends: ["<|return|>", "<|call|>", "<|endoftext|>"]
messages:
  start: "<|start|>assistant"
  end: "<|end|>"
  reasoning: "<|channel|>analysis<|message|>"
  answer: "<|channel|>final<|message|>"
  preamble: "<|channel|>commentary<|message|>"
  call: "<|channel|>commentary to=functions.{name} <|constrain|>json<|message|>"
  built_in_tools: ["browser.", "container."]
  text_tools: [python]
detect:
  - template: ["<|start|>", "<|channel|>", "<|message|>"]
  - tokens: ["<|start|>", "<|channel|>", "<|message|>", "<|return|>", "<|call|>"]
