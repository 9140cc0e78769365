"""The core: token ids in, events out. It does no I/O and imports nothing else of the project.

    Stream ─▶ Scanner ─▶ Turn ─▶ WhitespaceTrimmer ─▶ emitter ─▶ events
    decode    match      decide  trim                 reasoning format, stop strings
                          └─▶ calls/ ─▶ CallEmitter ─▶ events

A turn and the call grammars are generators that read from the scanner as if the whole text were
there, and are suspended wherever it runs out. So there is one parser for streamed and whole output,
and its cost is linear in the text. docs/splitter-internals.md is a tour of the parts.
"""
