# The format of Inkling.
version: 1
headers:
- "<|message_model|>"
other_headers:
- "<|message_user|>"
turn_ends:
- "<|content_model_end_sampling|>"
messages:
  start: "<|message_model|>"
  end: "<|end_message|>"
  reasoning: "<|content_thinking|>"
  answer: "<|content_text|>"
  call: "{name}<|content_invoke_tool_json|>"
calls:
- grammar: json
  arguments_key: args
