# Mistral before tokenizer v11.
version: 1
extends: mistral
reasoning: null
calls:
  - {grammar: json, open: "[TOOL_CALLS]", in_list: true}
detect:
  - template: ["[/INST]", "[TOOL_CALLS]"]
