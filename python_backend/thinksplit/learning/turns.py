"""Learning a turn's framing: its header and its end, and the markers of reasoning and answer."""

from collections.abc import Collection
from itertools import takewhile

from msgspec.structs import replace

from thinksplit.learning.markup import Markup, after_start, closes
from thinksplit.learning.mentions import Mentions
from thinksplit.learning.probes import ANSWER, FIRST, THOUGHT, Probes
from thinksplit.split.family import Answer, Block, Family, Messages


class TurnLearner:
    """A turn's *lead* is the text from the user's question up to the turn's first own word."""

    def __init__(self, probes: Probes, markup: Markup, end_tokens: Collection[str]) -> None:
        self._probes = probes
        self._markup = markup
        self._end_tokens = end_tokens
        self._answer_lead, _, self._up_to_question = probes.earlier_answer().partition(ANSWER)
        after_answer = probes.after_answer
        self._ending = after_answer if markup.tags(after_answer) else self._up_to_question
        """What follows an answer. Some templates leave the last turn open."""
        self.prompt = self._without_reminder(probes.prompt())

        thoughtful = probes.turn(THOUGHT, ANSWER)
        if THOUGHT not in thoughtful:  # Some templates keep only the reasoning that led to calls.
            thoughtful = probes.turn(THOUGHT, calls=[FIRST])
        lead, has_thought, rest = thoughtful.partition(THOUGHT)
        self._thought_lead = self._without_reminder(lead) if has_thought else ""
        self._after_thought, has_answer, self._thoughtful_ending = rest.partition(ANSWER)
        self._precedes_answer = bool(has_answer)

        prompts = (self.prompt, self._without_reminder(probes.prompt(thinking=False)))
        leads = filter(None, (*prompts, self._answer_lead, self._thought_lead))
        self._shared_lead = markup.shared_start(*leads) if self._answer_lead else self.prompt

    def learn(self, mentions: Mentions) -> Family:
        """A family without calls."""
        reasoning = self._written_reasoning() or mentions.reasoning
        lead = self._shared_lead
        if reasoning and reasoning.open.strip() in lead:
            lead = lead[: lead.rindex(reasoning.open.strip())]
        if messages := self._messages(lead):
            family = Family(name="learned", headers=(messages.start,), messages=messages)
            return self._with_boundaries(family, messages.end)

        lead, answer = self._answer(lead, reasoning)
        answer = answer or self._answer_after_reasoning() or mentions.answer
        header = self._header(lead)
        headers = (header,) if header else ()
        family = Family(name="learned", headers=headers, reasoning=reasoning, answer=answer)
        return self._with_boundaries(family, answer.close if answer else "")

    def _written_reasoning(self) -> Block | None:
        markup, lead = self._markup, self._thought_lead
        closer = markup.first_marker(self._after_thought)
        if not (lead and closer.strip()):
            return None
        paired = [unit for unit in markup.units(lead) if closes(closer, unit)]
        # Apriel's template writes no opener but the one that it prompts with.
        opener = lead[lead.rindex(paired[-1]) :] if paired else after_start(lead, self._shared_lead)
        opener = opener.lstrip() or after_start(self.prompt, self._shared_lead).lstrip()
        return Block(open=opener, close=closer) if opener else None

    def _answer(self, lead: str, reasoning: Block | None) -> tuple[str, Answer | None]:
        """The markers around an answer, and the lead without them."""
        markup = self._markup
        opener = without_blocks(after_start(self._answer_lead, lead), reasoning)
        closer = markup.first_marker(self._ending)
        ends_turn = closer.strip() in self._end_tokens or len(markup.tags(self._ending)) < 2
        if not (opener or ends_turn) and closes(closer, last := markup.last_marker(lead)):
            lead, opener = lead[: lead.rindex(last)], last  # The prompt opens the answer.
        if not opener:
            return lead, None
        return lead, _answer_between(opener, closer)

    def _answer_after_reasoning(self) -> Answer | None:
        """Some templates mark an answer only where reasoning has come before it."""
        first_marker = self._markup.first_marker
        opener = self._after_thought.removeprefix(first_marker(self._after_thought))
        if not (opener and self._precedes_answer):
            return None
        return _answer_between(opener, first_marker(self._thoughtful_ending))

    def _messages(self, lead: str) -> Messages | None:
        """In a series of messages, the header comes again between reasoning and answer."""
        start = self._header(lead)
        if not (start and self._precedes_answer and start in self._after_thought):
            return None
        end, _, answer = self._after_thought.partition(start)
        reasoning = after_start(self._thought_lead, lead)
        return Messages(start=start, end=end.strip(), reasoning=reasoning, answer=answer)

    def _header(self, lead: str) -> str:
        """The lead, less the end of the user's turn."""
        markup = self._markup
        question_end = markup.shared_start(lead, self._probes.question_end())
        # A template that prompts without being asked shows no such end, but ends all turns alike.
        shared_ends = [tag for tag in markup.tags(lead)[:-1] if tag in self._ending]
        after_end = lead.partition(shared_ends[0])[2] if shared_ends else lead
        return lead[len(question_end) :].strip() or after_end.strip()

    def _with_boundaries(self, family: Family, answer_close: str) -> Family:
        """Adds what ends a turn, what starts another's, and what follows a tool's result."""
        markup = self._markup
        # The last turn of a conversation may end otherwise than an earlier one.
        endings = [after_start(text, answer_close) for text in (self._ending, self._up_to_question)]
        lone_tags = [list(filter(markup.is_tag, markup.units(ending))) for ending in endings]
        turn_ends = tuple(dict.fromkeys(tags[0] for tags in lone_tags if tags))
        if family.messages:
            turn_ends = tuple(end for end in turn_ends if end not in family.messages.start)
        else:
            # With no tag to end the turn, any words are the next speaker's.
            goes_on = (lambda unit: not markup.is_tag(unit)) if lone_tags[0] else str.isspace
            turn_close = "".join(takewhile(goes_on, markup.units(endings[0])))
            family = replace(family, turn_close=turn_close.strip(" "))

        user = endings[1]
        for end in turn_ends:
            user = user.rpartition(end)[2]
        other = self._other_header(family, user.strip())
        return replace(
            family,
            headers=family.headers + self._header_after_result(family),
            other_headers=(other,) if other and other not in family.headers else (),
            turn_ends=turn_ends,
        )

    def _other_header(self, family: Family, user: str) -> str:
        """The first tag of the user's header alone also finds the system's and the tools'."""
        tag = "".join(self._markup.tags(user)[:1])
        turn = self._probes.turn(THOUGHT, ANSWER, [FIRST]).partition(FIRST.name)[0]
        is_inside_turns = any(tag in turn.partition(header)[2] for header in family.headers)
        is_enough = tag and user.startswith(tag) and (family.messages or not is_inside_turns)
        return tag if is_enough else user

    def _header_after_result(self, family: Family) -> tuple[str, ...]:
        """In some formats the model goes on right after a result, with no header."""
        text = self._probes.prompt_after_result()
        if any(header in text for header in family.headers):
            return ()
        if family.reasoning:
            text = text.partition(family.reasoning.open.strip())[0]
        return tuple(self._markup.tags(text)[-1:])

    def _without_reminder(self, prompt: str) -> str:
        """Command R+ adds a system message after the last question, and LongCat a switch."""
        lead = self._answer_lead.strip()
        return prompt[prompt.rindex(lead) :] if lead and prompt.lstrip().find(lead) > 0 else prompt


def _answer_between(opener: str, follower: str) -> Answer:
    """What follows an answer closes it only if it is the opener's partner."""
    return Answer(open=opener, close=follower.rstrip() if closes(follower, opener) else "")


def without_blocks(text: str, *blocks: Block | None) -> str:
    """The text, less the empty blocks that it starts with."""
    for block in filter(None, blocks):
        for marker in (block.open, block.close):
            text = text.lstrip().removeprefix(marker.strip())
    return text.lstrip()
