"""How a template wants its conversation, found by rendering samples and seeing what survives.

Revisions of one model's template differ as much as families do, so none of this is looked up.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from thinksplit.chat.format import ChatFormat
from thinksplit.chat.inline import THINK_TAGS
from thinksplit.chat.order import RoleOrder
from thinksplit.chat.samples import EXAMPLE_CALLS, CallShape, Samples
from thinksplit.chat.sandbox import SandboxedTemplate
from thinksplit.chat.schema_sight import SchemaSight
from thinksplit.split.family import Family
from thinksplit.split.syntax import Call


@dataclass(frozen=True)
class TemplateTraits:
    """Those for requests with tools, or without. A template may be another one with them."""

    drops_questions: bool
    erased_words: tuple[str, ...]
    """Switches that it deletes from a system message, as SmolLM3's does `/think`."""
    knows_developer: bool
    order: RoleOrder
    tools_variable: str | None
    needs_whole_tools: bool
    """It fails on a tool with no description or no parameters."""
    schema_sight: SchemaSight | None
    """`None` if the template shows all of a schema."""
    encodes_results: bool
    """It writes a tool's result as a JSON string, with no JSON around it that calls for that."""
    calls: CallShape | None
    """`None` if the template does not write earlier calls, or garbles them."""
    write_calls: Callable[[Sequence[Call]], str] | None
    call_example: str
    """Two calls in the model's syntax, if that is known."""
    reasoning_field: str | None
    keeps_inline_reasoning: bool
    opens_reasoning: bool
    """Its prompt may end in an open block, so that raw output has only the close marker."""

    @classmethod
    def of(
        cls, template: SandboxedTemplate, format: ChatFormat, family: Family, with_tools: bool
    ) -> "TemplateTraits":
        samples = Samples(template, with_tools)
        field, markers = samples.reasoning_field(), format.history_markers
        calls = samples.call_shape(field)
        example = samples.call_example() if calls else ""
        writer = family.write_calls if family.calls_tools else None
        opener = family.calls[0].open.strip() if family.calls else ""
        if writer and (not calls or (opener and not samples.writes_every_round(opener))):
            calls, example = None, writer(EXAMPLE_CALLS)
        return cls(
            drops_questions=samples.drops_questions(),
            erased_words=samples.erased_words(),
            knows_developer=samples.knows_developer(),
            order=samples.role_order(writes_calls=calls is not None),
            tools_variable=samples.tools_variable,
            needs_whole_tools=samples.needs_whole_tools(),
            schema_sight=samples.schema_sight() if with_tools else None,
            encodes_results=samples.encodes_results(),
            calls=calls,
            write_calls=writer,
            call_example=example,
            reasoning_field=field,
            keeps_inline_reasoning=bool(markers and samples.keeps_inline_reasoning(*markers)),
            opens_reasoning=samples.opens_reasoning((markers or THINK_TAGS)[0]),
        )

    def describe(self) -> dict[str, str]:
        tools = "described in the system message" if self.call_example else "cannot be offered"
        if self.tools_variable:
            tools = f"passed as {self.tools_variable}"
        if self.schema_sight:
            tools += ", with part of each schema in descriptions"
        reasoning = "inline, in the current turn" if self.keeps_inline_reasoning else "left out"
        if self.reasoning_field:
            reasoning = f"passed as {self.reasoning_field}"
        return {"tools": tools, "earlier reasoning": reasoning}
