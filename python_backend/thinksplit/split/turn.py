"""What all ways of reading a turn share, and the simplest of them."""

from thinksplit.split.compiled_family import CompiledFamily
from thinksplit.split.emitters import CallEmitter, ContentEmitter, Outbox, ReasoningEmitter
from thinksplit.split.lexicon import SPACE
from thinksplit.split.options import SplitOptions
from thinksplit.split.progress import Phase, Place, Progress
from thinksplit.split.scanner import Ending, Reading, Scanner, terminals
from thinksplit.split.trimmer import WhitespaceTrimmer


class Turn:
    """Reads the prompt's tail and then the output, with one generator: `_read`."""

    def __init__(
        self, compiled: CompiledFamily, options: SplitOptions, start: Phase, tail: str
    ) -> None:
        self.scanner = Scanner()
        self.progress = Progress()
        self.outbox = outbox = Outbox(compiled.lexicon.spell)
        self.reading = Place.FRAMING
        """Where text would go that is still undecided."""
        self._compiled = compiled
        self._options = options
        self._reads_calls = (
            bool(options.tools)
            and options.tool_choice != "none"
            and options.reasoning_format != "raw"
            and compiled.family.calls_tools
        )
        before_call = SPACE if self._reads_calls else ""
        self._reasoning_emitter = ReasoningEmitter(outbox, options)
        self._content_emitter = ContentEmitter(outbox, options)
        self._reasoning = WhitespaceTrimmer(
            self._reasoning_emitter, outbox, Place.REASONING, before_call or "\n"
        )
        is_raw = options.reasoning_format == "raw"
        self._answer_framing = "" if is_raw else compiled.answer_framing
        self._content = WhitespaceTrimmer(
            self._content_emitter, outbox, Place.CONTENT, before_call or self._answer_framing
        )
        self.calls = CallEmitter(
            outbox, options, compiled.family.call_ids, self._content.make_way_for_call
        )
        self.scanner.start(self._read(start))
        if tail:
            self.scanner.write(tail)
        self._end_prompt()

    def _read(self, start: Phase) -> Reading[None]:
        raise NotImplementedError

    def _end_prompt(self) -> None:
        self.outbox.in_prompt = False
        self.scanner.end_prompt()
        self._reasoning.end_prompt()
        self._content.end_prompt()

    @property
    def stop_string(self) -> str | None:
        return self._content_emitter.stop_string

    def is_holding(self) -> bool:
        """Whether text has arrived of which it is not known whether it is reasoning."""
        return self.scanner.is_holding

    def may_be_call(self) -> bool:
        return self.reading is Place.CALL or self.is_holding()

    def foresee(self, code: str) -> None:
        """Learn that this control token is about to be written."""

    def can_always_batch(self) -> bool:
        """Whether `can_batch` holds for any text that may follow, so that it need not be asked."""
        return self.progress.phase is Phase.ANSWER and not self._options.stop

    def finish(self, ending: Ending) -> None:
        self.scanner.finish(ending)
        if ending == "stop" and self._answer_framing:
            self._content.end(self._answer_framing)
        self._release_content()

    def _release_content(self) -> None:
        self._content.end()
        self._content_emitter.end()

    def _make_way_for_reasoning(self) -> None:
        """Reasoning that is returned as content must not overtake content that is held back."""
        if self._options.reasoning_format == "inline":
            self._release_content()

    def _end_reasoning(self, is_closed: bool, count: int, before_call: bool = False) -> None:
        """`count` is that of all reasoning tokens so far."""
        if not is_closed and self._options.unclosed_reasoning == "content":
            self._release_content()
        self._reasoning.end(SPACE if before_call else "\n")
        self._reasoning_emitter.end_block(is_closed)
        self.progress.end_block(count)
        self.reading = Place.FRAMING
        if not self._content.has_text:
            self._content.drop_newlines()


class RawTurn(Turn):
    """Splits nothing."""

    def _read(self, start: Phase) -> Reading[None]:
        self.progress.phase, self.reading = Phase.ANSWER, Place.CONTENT
        yield from self.scanner.until(terminals(), self._content)
