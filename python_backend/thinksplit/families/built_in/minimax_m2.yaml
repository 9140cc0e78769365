version: 1
headers: ["]~b]ai"]
other_headers: ["]~b]"]
turn_ends: ["[e~["]
reasoning: {open: "<think>\n", close: "\n</think>\n\n"}
calls:
  - grammar: tags
    open: "<minimax:tool_call>\n"
    close: "\n</minimax:tool_call>"
    call_open: '<invoke name="'
    name_close: "\">\n"
    call_close: "</invoke>"
    key_open: '<parameter name="'
    key_close: '">'
    value_close: "</parameter>"
detect:
  - template: ["]~b]", "<minimax:tool_call>", "<invoke name="]
