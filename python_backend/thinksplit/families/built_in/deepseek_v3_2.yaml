# The vendor ships no chat template for it. Community ports are detected.
version: 1
extends: deepseek_v3_1
headers: ["<｜Assistant｜>", "</function_results>"]
calls:
  - grammar: tags
    open: "<｜DSML｜function_calls>\n"
    close: "\n</｜DSML｜function_calls>"
    call_open: '<｜DSML｜invoke name="'
    name_close: "\">\n"
    call_close: "</｜DSML｜invoke>"
    key_open: '<｜DSML｜parameter name="'
    key_close: '" string="true">'
    json_key_close: '" string="false">'
    value_close: "</｜DSML｜parameter>"
detect:
  - template: ["<｜Assistant｜>", "｜DSML｜", "function_calls>"]
