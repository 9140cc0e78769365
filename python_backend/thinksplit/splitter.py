"""The library's entry point: a model's files and its family, ready to split generations."""

import logging
from collections import Counter
from pathlib import Path
from typing import Any, SupportsIndex

from thinksplit.checkpoint import Checkpoint
from thinksplit.errors import SetupError
from thinksplit.split.compiled_family import CompiledFamily
from thinksplit.split.events import Result, collect
from thinksplit.split.ids import Ids, one_id
from thinksplit.split.options import SplitOptions
from thinksplit.split.scanner import Ending
from thinksplit.split.stream import Stream
from thinksplit.split.vocabulary import Vocabulary

_log = logging.getLogger("thinksplit")


class Splitter:
    """Make one for each model. Threads and streams can share it."""

    def __init__(
        self, checkpoint: Checkpoint, family: str | Path | None = None, *, logs_family: bool = True
    ) -> None:
        """`family` is a built-in family's name or a family file's path. None detects or learns it.

        With `logs_family`, `why` is logged: as a warning if some output may be split wrongly.
        """
        from thinksplit.learning import fit_family  # Jinja is slow to import.

        try:
            self._vocabulary = Vocabulary(checkpoint.tokenizer)
        except ValueError as error:
            raise SetupError(f"{checkpoint.folder / 'tokenizer.json'}: {error}") from None
        choice = fit_family(checkpoint, self._vocabulary, family)
        if logs_family:
            _log.log(logging.INFO if choice.is_known else logging.WARNING, "%s", choice.why)
        self.family = choice.family
        self.why = choice.why
        self.is_known = choice.is_known
        """If not, some output may be split wrongly, and `why` says which."""
        self._warned_of: set[str] = set()
        self.compiled = CompiledFamily(self.family, self._vocabulary, checkpoint.eos_ids)
        self.end_ids = self.compiled.end_ids
        """The tokens that end a turn, the tokenizer's own first."""

    @classmethod
    def from_pretrained(cls, model: str | Path, family: str | Path | None = None) -> "Splitter":
        """`model` is a folder or a name on the Hugging Face hub. No weights are read."""
        return cls(Checkpoint.open(model), family)

    def split(
        self, prompt_ids: Ids, output_ids: Ids, finish_reason: Ending = "stop", **options: Any
    ) -> Result:
        """Split a whole generation."""
        stream = self.stream(prompt_ids, **options)
        return collect([*stream.feed(output_ids), *stream.finish(finish_reason)])

    def stream(self, prompt_ids: Ids, **options: Any) -> Stream:
        """Start splitting a generation as it comes."""
        return self.open(prompt_ids, SplitOptions.parse(options))

    def open(self, prompt_ids: Ids, options: SplitOptions) -> Stream:
        """Start a stream, as `stream` does, from options that are already parsed."""
        if options.reasoning_format == "hidden":
            self.warn_if_unsplit('reasoning_format "hidden"')
        return Stream(self.compiled, prompt_ids, options)

    def warn_if_unsplit(self, option: str) -> None:
        """Says once for each option that it does nothing, since no reasoning is told apart."""
        if not self.family.reasons and option not in self._warned_of:
            self._warned_of.add(option)
            _log.warning(
                "%s is accepted but not applied: family %s has no markers for reasoning, so any "
                "that the model writes is returned as content. If it reasons, give --family",
                option,
                self.family.name,
            )

    def prompt_tail(self, prompt_ids: Ids) -> list[int]:
        """A short end of the prompt that starts a stream exactly as the whole prompt does."""
        return self.compiled.tails.shorten(prompt_ids)

    def token_bytes(self, id: SupportsIndex) -> bytes:
        """Empty for an id outside the vocabulary."""
        return self._vocabulary.pieces.get(one_id(id), b"")

    @property
    def markers(self) -> dict[str, tuple[str, int | None]]:
        """Each marker's text by its role, with its id where it is one token."""
        markers: dict[str, tuple[str, int | None]] = {}
        seen: Counter[str] = Counter()
        for role, text in dict.fromkeys(self.family.markers()):
            seen[role] += 1
            name = role if seen[role] == 1 else f"{role} {seen[role]}"
            markers[name] = text, self._vocabulary.added.get(text)
        return markers
