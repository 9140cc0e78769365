# The vendor ships V3.2 and V4 with no chat template, and the vocabulary does not tell them apart.
# So this family also reads all that V3.2 writes.
version: 1
extends: deepseek_v3_2
calls:
  - &invoke
    grammar: tags
    open: "<｜DSML｜tool_calls>\n"
    close: "\n</｜DSML｜tool_calls>"
    call_open: '<｜DSML｜invoke name="'
    name_close: "\">\n"
    call_close: "</｜DSML｜invoke>"
    key_open: '<｜DSML｜parameter name="'
    key_close: '" string="true">'
    json_key_close: '" string="false">'
    value_close: "</｜DSML｜parameter>"
  - {<<: *invoke, open: "<｜DSML｜function_calls>\n", close: "\n</｜DSML｜function_calls>"}
detect:
  - tokens: ["<｜Assistant｜>", "｜DSML｜"]
  - template: ["<｜Assistant｜>", "｜DSML｜", "tool_calls>"]
