# DeepSeek-V3.1, Terminus and V3.2-Exp.
version: 1
extends: deepseek_r1
reasoning: {open: "<think>", close: "</think>"}
calls:
  - grammar: named_json
    open: "<｜tool▁calls▁begin｜>"
    close: "<｜tool▁calls▁end｜>"
    call_open: "<｜tool▁call▁begin｜>"
    name_close: "<｜tool▁sep｜>"
    call_close: "<｜tool▁call▁end｜>"
detect:
  - template: ["<｜Assistant｜>", "<｜tool▁sep｜>"]
