"""What a request demands of its turn, beyond what an engine does by itself."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from thinksplit.protocol.sampling import Guide
from thinksplit.split.options import SplitOptions

if TYPE_CHECKING:  # It needs llguidance, which only some engines bring.
    from thinksplit.call_grammar.calls import CallGrammar


@dataclass(frozen=True)
class Demands:
    split: SplitOptions
    thinking_budget: int | None = None
    guide: Guide | None = None
    grammar: "CallGrammar | None" = None
    """Holds the turn's calls. Without one, a forced call is framed, and any other is free."""
    diversion: Guide | None = None
    """Allows only ordinary text as the next token. None if the engine cannot enforce that."""

    @property
    def binds(self) -> bool:
        """Whether the model may not answer as it likes."""
        return bool(self.guide or self.split.forced_tools)

    @property
    def may_call(self) -> bool:
        """Whether the model itself chooses between a call and an answer."""
        return bool(self.split.tools) and self.split.call_mode == "auto"

    @property
    def bars_calls(self) -> bool:
        return bool(self.split.tools and self.diversion) and self.split.call_mode == "none"

    @property
    def watches_calls(self) -> bool:
        """Whether a call that the model opens of its own accord is taken out of its hands."""
        return (self.may_call and self.grammar is not None) or (self.bars_calls and not self.binds)

    @property
    def need_steering(self) -> bool:
        return self.binds or self.watches_calls or self.thinking_budget is not None
