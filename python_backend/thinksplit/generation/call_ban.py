"""Under `tool_choice: "none"`, the token that opens a call is banned.

The tools can then stay in the prompt, and the prefix cache holds. Where this cannot be done, the
frontend leaves them out.
"""

from collections.abc import Mapping

from thinksplit.engines.base import Engine, check_fields
from thinksplit.errors import RequestError
from thinksplit.generation.landmarks import other_markers
from thinksplit.protocol.sampling import Sampling
from thinksplit.split.family import Family

_NEVER = -100.0


def call_ban(engine: Engine, family: Family, added_tokens: Mapping[str, int]) -> dict[int, float]:
    """A `logit_bias`. It is empty unless the engine applies it, and it stops every syntax."""
    ban = {}
    openers = [syntax.opener for syntax in family.calls]
    for opener in map(str.strip, [family.messages.call] if family.messages else openers):
        # Ordinary tokens also spell other text, so only an added one can be banned.
        first = max(filter(opener.startswith, added_tokens), key=len, default=None)
        if first is None or any(first in marker for marker in other_markers(family)):
            return {}
        ban[added_tokens[first]] = _NEVER
    sampling = Sampling(logit_bias=ban)
    try:
        engine.check(sampling, None)
        return {} if "logit_bias" in check_fields(engine, sampling) else ban
    except RequestError:
        return {}
