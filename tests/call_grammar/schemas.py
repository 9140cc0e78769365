"""Awkward parameters that every syntax can hold, many in the styles of Pydantic and Zod."""

INT64 = 2**63 - 1


def of(kind, **keywords):
    return {"type": kind, **keywords}


def fields(required=None, /, **properties):
    """All are required unless some are named."""
    return of(
        "object", properties=properties, required=[*properties] if required is None else required
    )


def either(*choices):
    return {"anyOf": list(choices)}


def ref(name):
    return {"$ref": f"#/$defs/{name}"}


TEXT, INTEGER, NUMBER, BOOLEAN, NULL = map(of, ("string", "integer", "number", "boolean", "null"))
CAT = fields(kind={"const": "cat"}, lives=of("integer", minimum=1, maximum=9))
DOG = fields(["kind"], kind={"const": "dog"}, tricks=of("array", items=TEXT, maxItems=2))
TREE = fields(["name"], name=of("string", maxLength=4), children=of("array", items=ref("tree")))
FORMATS = ("date", "time", "date-time", "email", "ipv4", "ipv6", "uuid", "uri", "int64", "path")

SCHEMAS = {
    "ring": None,
    "ring_twice": of("object", properties={}),
    "save": fields(["text"], text=TEXT, count=INTEGER, is_draft=BOOLEAN),
    "files.write-all": fields(paths=of("array", items=TEXT, minItems=1), meta=fields(note=TEXT)),
    "optional": fields([], a=TEXT, ab=NUMBER, b=NULL, abc=BOOLEAN, z=INTEGER, item=TEXT),
    "enums": fields(
        unit={"enum": ["c", "cm", "", " padded ", 'say "hi"', "a\nb", "日本", "</parameter>"]},
        mixed={"enum": ["1", 1, 10, 2.5, "null", None, True, "[]", "one"]},
        narrowed=of("string", enum=["a", "bb", "1", 2], pattern="^[a-z]", minLength=2),
        pair={"enum": [[1, 2], [3]], "items": INTEGER, "type": "array"},
    ),
    "unions": fields(
        limit=either(TEXT, of("integer", minimum=10)),
        tags=either(TEXT, of("array", items=INTEGER, minItems=1)),
        name=either(of("string", minLength=6), NULL),
        flag=either(TEXT, {"const": True}),
        size=of(["number", "string", "null"]),
    ),
    "numbers": fields(
        id=of("integer", minimum=-INT64 - 1, maximum=INT64, format="int64"),
        share=of("number", exclusiveMinimum=0, maximum=1),
        step=of("integer", multipleOf=5, minimum=0, maximum=99),
        cold=of("integer", exclusiveMaximum=-3, minimum=-99),
    ),
    "strings": fields(
        code=of("string", pattern=r"^[A-Z]{2}-\d{3}$"),
        link=of("string", pattern="^https?://"),
        short=of("string", minLength=2, maxLength=5),
        body=of("string", minLength=1, maxLength=65536),
    ),
    "formats": fields([], **{name: of("string", format=name) for name in FORMATS}),
    "pydantic": fields(
        ["pet"],
        pet={"oneOf": [ref("cat"), ref("dog")], "discriminator": {"propertyName": "kind"}},
        spare=either(ref("cat"), NULL) | {"default": None},
        best={"allOf": [ref("dog"), {"required": ["tricks"]}], "description": "The best."},
    )
    | {"$defs": {"cat": CAT, "dog": DOG}},
    "tree": fields(root=ref("tree")) | {"$defs": {"tree": TREE}},
    "zod": fields(
        env=of("object", propertyNames=TEXT, additionalProperties=TEXT),
        by_day=of("object", propertyNames={"enum": ["mon", "tue"]}, additionalProperties=INTEGER),
        note=either({"not": {}}, TEXT),
    )
    | {"additionalProperties": False, "$schema": "http://json-schema.org/draft-07/schema#"},
    "map": fields(id=INTEGER) | {"additionalProperties": BOOLEAN, "maxProperties": 3},
    "one_way": {"oneOf": [fields(city=TEXT), fields(latitude=NUMBER, longitude=NUMBER)]},
    "tuple": fields(
        point=of("array", prefixItems=[TEXT, TEXT], items=False, minItems=2),
        grid=of("array", items=of("array", items=BOOLEAN, maxItems=2), maxItems=2),
    ),
    "keys": fields(**{"first name": TEXT, "page[size]": INTEGER, "$top": BOOLEAN, "città": NULL}),
    "dead_ends": fields([], never=False, loop=ref("loop"), ok=BOOLEAN)
    | {"$defs": {"loop": fields(again=ref("loop"))}},
}

FREE_SCHEMAS = {
    "anything": fields(value={}, options=of("object")),
    "no_keys": of("object"),
    "patterned": fields(
        headers=of(
            "object",
            patternProperties={"^x-": INTEGER},
            additionalProperties=BOOLEAN,
            minProperties=1,
        ),
        row=of("array", prefixItems=[INTEGER, fields(a=NULL)], items=BOOLEAN, minItems=3),
    ),
    "odd_keys": fields(**{"a=b": INTEGER, "it's": TEXT, "k:v": BOOLEAN}),
}
"""XML elements cannot hold these."""
