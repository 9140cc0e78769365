"""A grammar for llguidance that holds a turn's calls to the offered tools, in any family's syntax.

It is the third thing that a syntax gives, beside reading a call and writing one. Whatever it
allows, the splitter reads back as arguments that fit the tool's schema.
"""
