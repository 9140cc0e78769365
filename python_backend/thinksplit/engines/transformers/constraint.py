"""Which tokens a guide or a grammar allows next."""

from functools import cached_property

import torch
from llguidance import LLMatcher, LLTokenizer
from tokenizers import Tokenizer

from thinksplit.engines.base import Generation
from thinksplit.engines.guides import unusable
from thinksplit.engines.llguidance import brief, grammar_of
from thinksplit.errors import GenerationError


class LogitVocabulary:
    """The tokens that the model can write and the tokenizer can read. Models pad theirs."""

    def __init__(self, tokenizer: Tokenizer, logit_count: int, end_ids: tuple[int, ...]) -> None:
        self._tokenizer = tokenizer
        self.size = min(logit_count, max(tokenizer.get_vocab().values()) + 1)
        self.end_ids = [each for each in end_ids if each < self.size]

    @cached_property
    def for_grammars(self) -> LLTokenizer:
        """Built for the first guide, since it takes about a second."""
        return LLTokenizer(self._tokenizer.to_str(), eos_token=next(iter(self.end_ids), None))


class Constraint:
    def __init__(self, generation: Generation, vocabulary: LogitVocabulary) -> None:
        self._guide = guide = generation.guide
        self._vocabulary = vocabulary
        grammar = grammar_of(guide) if guide else LLMatcher.grammar_from_lark(generation.grammar)
        self._matcher = LLMatcher(vocabulary.for_grammars, grammar, log_level=0)
        self._raise_if_failed()

    def allowed(self) -> torch.Tensor:
        mask = bytearray(self._matcher.compute_logit_bias())
        self._raise_if_failed()
        allowed = torch.frombuffer(mask, dtype=torch.uint8)[: self._vocabulary.size] > 0
        # Older releases of llguidance know only one end token.
        allowed[self._vocabulary.end_ids] = self._matcher.is_accepting()
        return allowed

    def advance(self, token: int) -> bool:
        """Returns whether the text is complete, so that nothing more may follow."""
        if token in self._vocabulary.end_ids:
            return True
        self._matcher.consume_token(token)
        self._raise_if_failed()
        return self._matcher.is_stopped()

    def _raise_if_failed(self) -> None:
        if self._matcher.is_error():
            reason = brief(self._matcher.get_error())
            raise unusable(self._guide, reason) if self._guide else GenerationError(reason)
