"""What a request has asked of its tokens themselves, before they are split."""

from thinksplit.protocol.messages import TokenOptions
from thinksplit.protocol.sampling import INT32_MAX
from thinksplit.split.lexicon import Lexicon

_NO_TEXT = INT32_MAX
"""An id outside the vocabulary is counted like any token, and spells nothing."""


class TokenFilter:
    def __init__(self, options: TokenOptions, lexicon: Lexicon, is_split: bool) -> None:
        self._options = options
        self._end_ids = lexicon.end_ids
        unspelled = set() if options.includes_stop else set(options.stop_ids)
        if options.skips_special:  # The splitter needs its markers, and leaves them out itself.
            unspelled |= lexicon.vocabulary.special - (lexicon.codes.keys() if is_split else set())
        self._unspelled = unspelled - lexicon.end_ids
        self._unreported: list[int] = []
        self.has_stopped = False
        self.stop_id: int | None = None
        """The token that has stopped the stream, unless it ends every turn."""

    def apply(self, token_ids: list[int]) -> list[int]:
        """The tokens for the splitter, which end with the first stop token."""
        for position, token_id in enumerate(token_ids):
            if token_id in self._options.stop_ids:
                token_ids, self.has_stopped = token_ids[: position + 1], True
                self.stop_id = None if token_id in self._end_ids else token_id
                break
        if self._options.returns_ids:
            self._unreported += token_ids
        return [_NO_TEXT if each in self._unspelled else each for each in token_ids]

    def forget_last(self, count: int) -> None:
        """For tokens that came after a stop string."""
        del self._unreported[len(self._unreported) - count :]

    def take_ids(self) -> tuple[int, ...]:
        """The ids that were generated since the last call, if the request returns them."""
        token_ids, self._unreported = self._unreported, []
        return tuple(token_ids)
