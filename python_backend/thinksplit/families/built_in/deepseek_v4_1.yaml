# As V4, with a space inside every tag.
version: 1
extends: deepseek_v4
calls:
  - grammar: tags
    open: "<｜DSML｜ calls>\n"
    close: "\n</｜DSML｜ calls>"
    call_open: '<｜DSML｜ invoke name="'
    name_close: "\">\n"
    call_close: "</｜DSML｜ invoke>"
    key_open: '<｜DSML｜ parameter name="'
    key_close: '" string="true">'
    json_key_close: '" string="false">'
    value_close: "</｜DSML｜ parameter>"
detect:
  - template: ["<｜Assistant｜>", "｜DSML｜", " calls>"]
