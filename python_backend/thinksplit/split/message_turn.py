"""A turn that is a series of messages, each routed by its head. This is one of gpt-oss:

    <|start|>assistant<|channel|>commentary to=functions.add <|constrain|>json<|message|>{}<|end|>

The parts of a head may come in any order, and any of them may be missing.
"""

from dataclasses import dataclass

from thinksplit.split.calls.json_text import copy_container
from thinksplit.split.calls.recovery import Arguments
from thinksplit.split.heads import Kind
from thinksplit.split.progress import Phase, Place
from thinksplit.split.scanner import Reading, terminals
from thinksplit.split.sinks import Sink
from thinksplit.split.turn import Turn


@dataclass
class _Head:
    kind: Kind | None = None
    recipient: str = ""
    text: str = ""
    """What the model wrote in place of the head's last marker: the start of the body."""
    is_repaired: bool = False


class MessageTurn(Turn):
    def can_always_batch(self) -> bool:
        return False  # Any message can be followed by more reasoning.

    def may_be_call(self) -> bool:
        return self.reading is Place.FRAMING or super().may_be_call()

    def _read(self, start: Phase) -> Reading[None]:
        heads, messages = self._compiled.heads, self._compiled.family.messages
        assert heads, "only a family with `messages` has this turn"
        assert messages
        self._heads, self._messages = heads, messages
        if start is not Phase.UNDECIDED:
            kind = Kind.REASONING if start is Phase.REASONING else Kind.ANSWER
            yield from self._read_body(_Head(kind))
        while (yield from self.scanner.peek()):
            self.progress.note_block_start()
            if head := (yield from self._read_head()):
                yield from self._read_body(head)
        self._reasoning_emitter.end()

    def _read_head(self) -> Reading[_Head | None]:
        """None for a head that has no body and says nothing."""
        scanner, heads, head = self.scanner, self._heads, _Head()
        self.reading = Place.FRAMING
        scanner.start_capture()
        has_begun = False
        while True:
            space = yield from scanner.space()
            found = yield from scanner.accept(heads.head_parts)
            if found in heads.words_after:
                yield from scanner.space()
                word = yield from scanner.accept(heads.words_after[found])
                head.kind = heads.kinds.get(word) if found in heads.label_markers else head.kind
            elif found and found == heads.to:
                word = (yield from scanner.take(heads.word)).removeprefix(found)
                self._take_recipient(head, word)
                is_known = bool(word) and not head.recipient  # It is a role or a label.
                if not is_known and scanner.is_over and not self._is_offered_whole(head):
                    verbatim = scanner.end_capture()
                    self.calls.note_text("no_name" if self._reads_calls else "tools_off")
                    return _Head(text=verbatim) if self._reads_calls else None
            elif found:
                head.kind = heads.kinds.get(found, head.kind)
                break
            elif (end := (yield from scanner.sees(heads.any))) or self._is_cut_in_head():
                if head.recipient:
                    break
                scanner.skip(end)
                scanner.end_capture()
                return None
            else:
                may_be_head = has_begun or bool((yield from scanner.sees(heads.first_words)))
                if not (may_be_head or heads.has_bare_names):
                    head.text = space
                    break
                word = yield from scanner.take(heads.word)
                gap = yield from scanner.space()
                if may_be_head:
                    goes_on = yield from self._head_goes_on(head, has_begun)
                else:
                    goes_on = heads.kinds.get((yield from scanner.sees(heads.any))) is Kind.CALL
                if not (word and goes_on):
                    head.text = space + word + gap
                    break
                self._take_word(head, word)
            has_begun = True
        scanner.end_capture()
        return head

    def _head_goes_on(self, head: _Head, has_begun: bool) -> Reading[bool]:
        """Whether the word that was just read is part of the head, and not the body."""
        scanner, heads = self.scanner, self._heads
        if (has_begun and scanner.is_cut) or (yield from scanner.sees(heads.head_parts)):
            return True
        # A head that ends without a body says nothing, unless it was to hold the answer.
        is_ended = (yield from scanner.sees(heads.any)) in heads.ends
        return is_ended and head.kind not in (None, Kind.ANSWER) and not head.recipient

    def _take_recipient(self, head: _Head, word: str) -> None:
        heads = self._heads
        if heads.to in heads.label_markers and word in heads.kinds:
            head.kind = heads.kinds[word]
        else:
            head.recipient = "" if word == heads.role else word

    def _take_word(self, head: _Head, word: str) -> None:
        """A word in a head is a role or a content type, or has no marker before it."""
        heads = self._heads
        if word in heads.label_words and not head.kind:
            head.kind = heads.kinds[word]
        elif not heads.to and not self._compiled.family.calls and word != heads.role:
            head.recipient = word
        elif not head.recipient and self._reads_calls:
            has_namespace = bool(heads.namespace) and heads.namespace in word
            name = word.rpartition(heads.namespace)[2] if has_namespace else word
            may_be_call = has_namespace or head.kind not in (Kind.REASONING, Kind.ANSWER)
            if self.calls.offers(name) and may_be_call:
                head.recipient, head.is_repaired = heads.namespace + name, bool(heads.to)

    def _name_in(self, head: _Head) -> str:
        return head.recipient.removeprefix(self._heads.namespace) or head.recipient

    def _is_offered_whole(self, head: _Head) -> bool:
        return self.scanner.ending == "stop" and self.calls.offers(self._name_in(head))

    def _is_cut_in_head(self) -> bool:
        scanner = self.scanner
        is_cut = scanner.ending == "length" and scanner.ends_in(self._heads.head_parts)
        return is_cut or scanner.is_over

    def _read_body(self, head: _Head) -> Reading[None]:
        text = self.scanner.generated(head.text)
        has_syntax = bool(self._compiled.family.calls)
        if has_syntax and head.kind and self._reads_calls and (yield from self._calls_follow()):
            head.kind = Kind.CALL  # A tool may have a label's name, such as `user`.
        if head.kind is Kind.REASONING and not head.recipient:
            yield from self._read_reasoning(text)
            return
        self._reasoning_emitter.end()
        self.progress.phase = Phase.ANSWER
        is_call = bool(head.recipient) or (has_syntax and head.kind is Kind.CALL)
        if is_call and self._reads_calls:
            self.reading, text = Place.CALL, ""
            self.scanner.unread(head.text)
            if has_syntax and (not head.recipient or (yield from self._starts_calls())):
                text = yield from self._read_calls()
            else:
                yield from self._read_arguments(head)
        elif is_call:
            self.calls.note_text("tools_off")
            if head.text and not self._heads.namespace:  # A label may have run into the text.
                text = self.scanner.generated(head.recipient + head.text)
        self.reading = Place.CONTENT
        self._content.start_message()
        self._content.write(text)
        yield from self._copy_body(self._content)

    def _calls_follow(self) -> Reading[bool]:
        """Whether the body of a message to a label is a call to the tool of the same name."""
        if self.calls.names.isdisjoint(self._heads.label_words):
            return False
        return bool((yield from self.scanner.sees(terminals(*self._compiled.calls.openers))))

    def _starts_calls(self) -> Reading[bool]:
        """If not, the model has written only the arguments for the name in the head."""
        with self.scanner.looking_ahead():
            yield from self.scanner.space()
            found = yield from self.scanner.sees(terminals(*self._compiled.calls.starts))
        return bool(found)

    def _read_reasoning(self, text: str) -> Reading[None]:
        self._make_way_for_reasoning()
        self.progress.phase, self.reading = Phase.REASONING, Place.REASONING
        self._reasoning.drop_newlines()
        self._reasoning.write(text)
        is_closed = yield from self._copy_body(self._reasoning)
        self._end_reasoning(is_closed, self.progress.reasoning_tokens(self.progress.tokens))

    def _read_calls(self) -> Reading[str]:
        """A body in one of the family's syntaxes. Returns the consumed text that is no call."""
        scanner, reader = self.scanner, self._compiled.calls
        starts = terminals(*reader.starts)
        while True:
            yield from scanner.space()
            if not (found := (yield from scanner.sees(starts))):
                return ""
            opener = "" if found in reader.bare_starts.strings else found
            scanner.skip(opener)
            start = scanner.position
            _, leftover = yield from reader.read(scanner, self.calls, opener, True, is_certain=True)
            if leftover.strip() or scanner.position == start:
                return scanner.generated(leftover)

    def _read_arguments(self, head: _Head) -> Reading[None]:
        """Usually JSON, where a marker inside a string is data. Some built-in tools take text."""
        scanner, calls, heads = self.scanner, self.calls, self._heads
        recovery, name = heads.recovery, self._name_in(head)
        takes_json = head.recipient not in self._messages.text_tools
        is_built_in = not takes_json or head.recipient.startswith(self._messages.built_in_tools)
        is_function = name != head.recipient or not (heads.namespace or is_built_in)
        shape = recovery.start_call(scanner, calls, name, is_exact=is_built_in)
        if head.is_repaired:
            calls.note_repair("head")
        space = yield from scanner.space()
        first = yield from scanner.peek()
        arguments = Arguments.BRACE if first == "{" and takes_json else None
        if (yield from scanner.sees(heads.any)) in heads.body_ends or not (first or scanner.is_cut):
            arguments = Arguments.NONE
        elif is_function and first not in "{[":
            arguments = yield from recovery.find_other_arguments(scanner, calls, shape)
        if arguments is not None:
            calls.end((yield from recovery.read_arguments(scanner, calls, shape, arguments)))
            if calls.was_complete and (yield from recovery.framing.skip_junk(scanner)):
                calls.note_repair("bracket")
        elif first == "[" and is_function:
            calls.end((yield from copy_container(scanner, calls, recovery.framing.structure)))
        else:
            calls.write(space * bool(first))
            while found := (yield from scanner.until(heads.any, calls)):
                if found in heads.body_ends:
                    scanner.unread(found)
                    break
            calls.end(True)

    def _copy_body(self, sink: Sink) -> Reading[bool]:
        """Whether the message was closed. The next head closes one too."""
        while found := (yield from self.scanner.until(self._heads.any, sink)):
            if found in self._heads.body_ends:
                if found not in self._heads.ends:
                    self.scanner.unread(found)
                return True
        return False
