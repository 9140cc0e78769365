# The format of Command.
version: 1
headers:
- "<|START_OF_TURN_TOKEN|><|CHATBOT_TOKEN|>"
other_headers:
- "<|START_OF_TURN_TOKEN|>"
turn_ends:
- "<|END_OF_TURN_TOKEN|>"
reasoning:
  open: "<|START_THINKING|>"
  close: "<|END_THINKING|>"
answer:
  open: "<|START_TEXT|>"
  close: "<|END_TEXT|>"
calls:
- grammar: json
  open: "<|START_ACTION|>"
  close: "<|END_ACTION|>"
  name_key: tool_name
  arguments_key: parameters
  id_key: tool_call_id
  in_list: true
