# DeepSeek-R1, its distills, and V3. No header follows a tool result.
version: 1
headers: ["<｜Assistant｜>", "<｜tool▁outputs▁end｜>", "<｜tool▁output▁end｜>"]
other_headers: ["<｜User｜>"]
turn_ends: ["<｜end▁of▁sentence｜>"]
reasoning: {open: "<think>\n", close: "\n</think>\n\n"}
calls:
  - grammar: named_json
    open: "<｜tool▁calls▁begin｜>"
    close: "<｜tool▁calls▁end｜>"
    call_open: "<｜tool▁call▁begin｜>function<｜tool▁sep｜>"
    name_close: "\n```json\n"
    arguments_close: "\n```"
    call_close: "<｜tool▁call▁end｜>"
detect:
  - template: ["<｜Assistant｜>", "<｜tool▁sep｜>", "```json"]
