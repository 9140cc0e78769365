version: 1
headers: ["<seed:bos>assistant"]
other_headers: ["<seed:bos>"]
turn_ends: ["<seed:eos>"]
reasoning: {open: "<seed:think>", close: "</seed:think>"}
calls:
  - grammar: tags
    open: "<seed:tool_call>\n"
    close: "\n</seed:tool_call>"
    call_open: "<function="
    name_close: ">\n"
    call_close: "</function>"
    key_open: "<parameter="
    key_close: ">"
    value_close: "</parameter>"
