"""Model-written generations for the replay engine. A prompt picks one by its `[key]`."""

THOUGHT = "Seventeen times twenty is 340, and three more seventeens make 391. 🦀"
CALL = '<tool_call>\n{"name": "tide_times", "arguments": {"port": "%s"}}\n</tool_call>'
LONG_THOUGHT = " ".join(f"step {n}" for n in range(400))
COUNTING = " ".join(map(str, range(3000)))

TIDE_TIMES = {
    "name": "tide_times",
    "description": "High tides at a port",
    "strict": True,
    "parameters": {
        "type": "object",
        "properties": {"port": {"type": "string"}},
        "required": ["port"],
        "additionalProperties": False,
    },
}
TOOLS = [{"type": "function", "function": TIDE_TIMES}]


def qwen3(opener):
    """`opener` is what the model writes first: nothing where the prompt has opened the block."""

    def turn(thought, answer):
        return f"{opener}{thought}\n</think>\n\n{answer}<|im_end|>"

    patch = '<tool_call>\n{"name": "apply_patch", "arguments": {"input": "a\\nb"}}\n</tool_call>'
    in_namespace = (CALL % "Oban").replace("tide_times", "harbour__tide_times")
    return [
        # Reasoning from the history is in the prompt only if the frontend handed it back.
        {"match": "Ask the table.\n</think>", "text": turn("It says 06:10.", "At 06:10.")},
        {"match": '"arguments": {"input": "a\\nb"}', "text": turn("It applied.", "Patched.")},
        {"match": '"harbour__tide_times", "arguments"', "text": turn("It says.", "High at 06:10.")},
        {"match": "High water at Oban", "text": turn("Why did I ask?", "Oban has 06:10.")},
        {"match": "[call]", "text": turn("Ask the table.", CALL % "Oban")},
        {
            "match": "[calls]",
            "text": turn("Two ports.", f"Checking.\n{CALL % 'Oban'}\n{CALL % 'Wick'}"),
        },
        {"match": "[harbour]", "text": turn("Ask the harbour.", in_namespace)},
        {"match": "[patch]", "text": turn("Edit it.", patch)},
        {"match": "[broken call]", "text": turn("Ask.", (CALL % "Oban").replace('"}}', ""))},
        {"match": "[repair]", "text": turn(f"Not {CALL % 'Wick'} but", CALL % 'The "Oban" pier')},
        {"match": "[draft]", "text": turn(f"Perhaps {CALL % LONG_THOUGHT} but no.", "391")},
        {"match": "[special]", "text": turn("Box it.", "a<|box_start|>b")},
        {"match": "[json]", "text": turn(THOUGHT, '{"port": "Oban"}')},
        {"match": "[bare json]", "text": '{"port": "Oban"}<|im_end|>'},
        {"match": "[long thought]", "text": turn(LONG_THOUGHT, "391")},
        {"match": "[long call]", "text": turn(LONG_THOUGHT, CALL % "Oban")},
        {"match": "[counting]", "text": turn("Count.", COUNTING)},
        {"match": "[failure]", "text": f"{opener}Half a thou", "finish_reason": "error"},
        {
            "match": "[late failure]",
            "text": f"{opener}Count.\n</think>\n\nOne, tw",
            "finish_reason": "error",
        },
        {"match": "<think>\n\n</think>\n\n", "text": "391<|im_end|>"},
        {"text": turn(THOUGHT, "391")},
    ]
