"""Choosing a model's family, and trying it before the model is served."""

from pathlib import Path

from msgspec.structs import replace

from thinksplit.chat.inline import THINK_TAGS
from thinksplit.chat.sandbox import SandboxedTemplate
from thinksplit.checkpoint import Checkpoint
from thinksplit.errors import SetupError
from thinksplit.families import BUILT_IN, choose_family
from thinksplit.families.detection import FamilyChoice, unknown_family
from thinksplit.learning.calls import CallLearner
from thinksplit.learning.markup import Markup
from thinksplit.learning.mentions import Mentions
from thinksplit.learning.probes import Probes
from thinksplit.learning.round_trip import RoundTrip, own_turns, reasoning_turn, template_turns
from thinksplit.learning.turns import TurnLearner
from thinksplit.split.family import Block, Family
from thinksplit.split.vocabulary import Vocabulary

_ADVICE = "`thinksplit explain MODEL --family-file` prints a family to correct, for --family FILE"


def fit_family(
    checkpoint: Checkpoint, vocabulary: Vocabulary, named: str | Path | None
) -> FamilyChoice:
    choice = choose_family(named, checkpoint.chat_template, vocabulary.added)
    if named in BUILT_IN or not (named or checkpoint.chat_template):
        return choice
    round_trip = RoundTrip(checkpoint, vocabulary)
    if named:
        return _try_file(choice, round_trip, named)
    try:
        template = SandboxedTemplate(checkpoint.chat_template or "", checkpoint.special_tokens)
    except SetupError:
        return choice  # The library needs no template, and a server reports a broken one.
    return _TemplateFitter(Probes(template), round_trip, vocabulary).fit(choice)


def _try_file(choice: FamilyChoice, round_trip: RoundTrip, path: str | Path) -> FamilyChoice:
    """A file that loses every call is refused. One that loses only some gets a warning."""
    family = choice.family
    syntaxes = (family.calls or (None,)) if family.calls_tools else ()
    turns = [turn for syntax in syntaxes for turn in own_turns(family, syntax)]
    failures = list(round_trip.failures(family, turns))
    if not failures:
        return choice
    cause = f"does not read back {failures[0].what} that it has written: {failures[0].output!r}"
    if failures == turns:
        raise SetupError(f"{path}: the family {cause}")
    return FamilyChoice(family, f"{choice.why}. It {cause}", is_known=False)


class _TemplateFitter:
    def __init__(self, probes: Probes, round_trip: RoundTrip, vocabulary: Vocabulary) -> None:
        self._probes = probes
        self._round_trip = round_trip
        self._tokens = vocabulary.added
        # Comparing a text with every token would be slow, and only those in the template can occur.
        source = probes.template.source
        in_use = (token for token in vocabulary.added if token in source)
        self._markup = Markup([*in_use, *round_trip.end_tokens])
        self._learner = TurnLearner(probes, self._markup, round_trip.end_tokens)
        self._turns = template_turns(probes, self._markup, self._learner.prompt)
        self._mentions = mentions = Mentions(probes, vocabulary.added)
        is_written = any(turn.reasoning for turn in self._turns)
        if mentions.reasoning and mentions.is_opened and not is_written:
            self._turns.append(reasoning_turn(self._learner.prompt, mentions.reasoning))

    def fit(self, detected: FamilyChoice) -> FamilyChoice:
        choice = self._choose(detected)
        if choice.is_known and (sign := self._sign_of_more(choice.family)):
            return _doubted(choice, f"Reasoning may be returned as content, since {sign}")
        return choice

    def _sign_of_more(self, family: Family) -> str:
        """What suggests that the model writes something that its template does not show."""
        if self._probes.has_thinking_switch and not family.reasons:
            return "the template has a switch for thinking, and no markers for it"
        last = self._markup.last_marker(self._learner.prompt)
        is_header = any(self._learner.prompt.rstrip().endswith(it.strip()) for it in family.headers)
        is_explained = is_header or any(text in last for _, text in family.markers())
        if self._markup.is_tag(last) and not is_explained:
            return f"the prompt ends in {last!r}, which is none of the family's markers"
        return ""

    def _choose(self, detected: FamilyChoice) -> FamilyChoice:
        if not detected.is_known:
            return self._learn("no built-in family fits") or detected
        if not self._turns:
            return _doubted(
                detected, "That could not be tried, since the template writes no answer"
            )
        detected = self._with_mentioned_reasoning(detected)
        failure = self._round_trip.first_failure(detected.family, self._turns)
        if failure is None:
            return detected
        misreading = f"misreads {failure.what} as the chat template writes it"
        doubt = f"{detected.family.name}, whose markers it has, {misreading}"
        learned = self._learn(doubt)
        if learned and learned.is_known:
            return learned
        # Nothing reads all, so a family that reads a plain call is the best that there is.
        plain_call = [turn for turn in self._turns if turn.calls][:1]
        if plain_call and not self._round_trip.first_failure(detected.family, plain_call):
            return _doubted(detected, f"It {misreading}")
        return learned or unknown_family(doubt)

    def _with_mentioned_reasoning(self, detected: FamilyChoice) -> FamilyChoice:
        """Many models are taught to reason in the format of one that does not."""
        family = detected.family
        if family.reasons or family.messages or not (block := self._mentions.reasoning):
            return detected
        why = f"{detected.why}; with reasoning in {block.open}, learned from the chat template"
        return FamilyChoice(replace(family, reasoning=block), why)

    def _learn(self, cause: str) -> FamilyChoice | None:
        """None if the template shows nothing that could be split, or nothing was understood."""
        end_tokens = self._round_trip.end_tokens
        try:
            family = self._learner.learn(self._mentions)
            guesses = list(CallLearner(self._probes, self._markup, end_tokens).guesses(family))
        except ValueError:  # A marker that is needed came out empty, or in a shape that none has.
            return None
        first_failure = self._round_trip.first_failure
        writes_calls = any(turn.calls for turn in self._turns)
        guesses = list(map(self._with_think_tokens, guesses)) if writes_calls else []
        for guess in guesses:
            if not first_failure(guess, self._turns):
                return _learned(guess, cause)

        has_markers = family.reasons or (family.answer and family.answer.close)
        without_calls = [turn for turn in self._turns if not turn.calls]
        if has_markers and family.headers and not first_failure(family, without_calls):
            choice, lack = _learned(family, cause), self._lack_of_calls(family, guesses)
            return (
                _doubted(choice, f"Calls are returned as content, since {lack}") if lack else choice
            )

        without_reasoning = [turn for turn in self._turns if not turn.reasoning]
        for guess in guesses:
            if not first_failure(guess, without_reasoning):
                return _doubted(_learned(guess, cause), "It misreads the template's reasoning")
        return None

    def _lack_of_calls(self, family: Family, guesses: list[Family]) -> str:
        """Why a family has no calls. Empty for a reasoning model that cannot be offered tools."""
        if guesses and (failure := self._round_trip.first_failure(guesses[0], self._turns)):
            return f"the best guess misreads {failure.what}"
        if any(turn.calls for turn in self._turns):
            return "no grammar fits their syntax"
        return "the template shows none" if self._probes.lists_tools or not family.reasons else ""

    def _with_think_tokens(self, family: Family) -> Family:
        """A model may reason though its template never shows it, as Qwen3's vocabulary tells."""
        if family.reasons or family.messages or not all(tag in self._tokens for tag in THINK_TAGS):
            return family
        return replace(family, reasoning=Block(open=THINK_TAGS[0], close=THINK_TAGS[1]))


def _learned(family: Family, cause: str) -> FamilyChoice:
    why = f"family learned from the chat template, because {cause}: {_describe(family)}"
    return FamilyChoice(family, why)


def _doubted(choice: FamilyChoice, doubt: str) -> FamilyChoice:
    return FamilyChoice(choice.family, f"{choice.why}. {doubt}. {_ADVICE}", is_known=False)


def _describe(family: Family) -> str:
    parts = [f"header {header!r}" for header in family.headers[:1]]
    if family.messages:
        parts += [f"{kind} messages {head!r}" for kind, head in family.messages.heads.items()]
    for kind, block in (("reasoning", family.reasoning), ("answer", family.answer)):
        if block:
            parts.append(f"{kind} {block.open.strip() + '...' + block.close.strip()!r}")
    if not family.reasons:
        parts.append("no reasoning")
    for syntax in family.calls:
        frame = syntax.frame
        parts.append(f"calls {frame.head('NAME') + '...' + frame.after_arguments!r}")
    return ", ".join(parts)
