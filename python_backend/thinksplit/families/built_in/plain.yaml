# For unknown models: nothing is split. The headers only tell a new turn from continued text.
version: 1
headers:
  - "<|im_start|>assistant"
  - "<|start_header_id|>assistant<|end_header_id|>"
  - "<start_of_turn>model"
  - "<|assistant|>"
  - "[/INST]"
