# Mistral from tokenizer v11, and later Magistrals. The lists of earlier versions are read too.
version: 1
headers: ["[/INST]", "[/TOOL_RESULTS]"]
other_headers: ["[INST]", "[TOOL_RESULTS]"]
turn_ends: ["</s>"]
reasoning: {open: "[THINK]", close: "[/THINK]"}
calls:
  - {grammar: named_json, call_open: "[TOOL_CALLS]", id_open: "[CALL_ID]", name_close: "[ARGS]"}
  - {grammar: json, open: "[TOOL_CALLS]", in_list: true}
call_ids: mistral
detect:
  - template: ["[/INST]", "[TOOL_CALLS]", "[ARGS]"]
