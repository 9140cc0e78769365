version: 1
extends: minimax_m2
reasoning: {open: "<mm:think>", close: "</mm:think>"}
calls:
  - grammar: elements
    open: "]<]minimax[>[<tool_call>\n"
    close: "\n]<]minimax[>[</tool_call>"
    call_open: ']<]minimax[>[<invoke name="'
    name_close: '">'
    call_close: "]<]minimax[>[</invoke>"
    tag_prefix: "]<]minimax[>["
detect:
  - template: ["]~b]", "]<]minimax[>[", "<mm:think>"]
