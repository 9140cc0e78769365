"""What rendering needs to know of a model. It travels as JSON, so the frontend loads no files."""

import msgspec

from thinksplit.checkpoint import Checkpoint
from thinksplit.encoding import control_tokens
from thinksplit.split.family import Family


class ChatFormat(msgspec.Struct, frozen=True):
    template: str | None
    special_tokens: dict[str, str] = {}
    """By the names that templates use: `bos_token`, `eos_token` and so on."""
    control_tokens: list[str] = []
    """The texts that users must not be able to forge."""
    history_markers: tuple[str, str] | None = None
    """What opens and closes reasoning in the model's own text."""
    call_ids: str = "openai"
    """`openai` keeps the ids of calls. `mistral` rewrites them to nine letters and digits."""
    bans_calls: bool = False
    """Whether the engine keeps the model from calling under `tool_choice: "none"`."""
    family: Family | None = None
    """It writes the calls that the template cannot. By default it is found from the markers."""

    @classmethod
    def of(cls, checkpoint: Checkpoint, family: Family) -> "ChatFormat":
        return cls(
            template=checkpoint.chat_template,
            special_tokens=checkpoint.special_tokens,
            control_tokens=control_tokens(checkpoint),
            history_markers=family.history_markers,
            call_ids=family.call_ids,
            family=family,
        )
