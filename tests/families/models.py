"""The vendors' templates, each with its family's vocabulary and splitter."""

import dataclasses
import re
from functools import cache
from pathlib import Path

from tokenizers import Tokenizer, decoders, pre_tokenizers
from tokenizers.models import BPE

from tests import assets
from tests.chat.support import SPECIAL_TOKENS, checkpoint, say, source
from thinksplit import Splitter
from thinksplit.chat import ChatFormat, ChatTemplate, Thinking
from thinksplit.chat.sandbox import SandboxedTemplate
from thinksplit.checkpoint import Checkpoint
from thinksplit.encoding import PromptEncoder

_TEMPLATE_PREFIXES = {  # The first match counts.
    "qwen3_coder": "qwen3_coder",
    "qwen3_5": ("qwen3_5", "qwen3_6", "qwen3_8"),
    "qwen3": "qwen3",
    "smollm3": "smollm3",
    "gemma4": "gemma4",
    "gpt_oss": "gptoss",
    "lfm2": "lfm2",
    "llama3": ("llama3_1", "llama3_2"),
    "deepseek_v4_1": "deepseekv4_1",
    "deepseek_v3_1": ("deepseekv3_v5", "deepseekv3_v6"),
    "deepseek_r1": "deepseek",
    "glm": "glm",
    "mistral": ("mistral_medium", "mistral_large"),
    "nemotron3": "nemotron_3",
}
_REMINDER = "<|START_OF_TURN_TOKEN|><|SYSTEM_TOKEN|>Write"
"""Command R+ adds it after every conversation."""
_SPECIAL = re.compile(
    r"<[|｜][^<>\s'{}]*>|<\w+\|>|\[/?[A-Z_]{4,}\]|<SPECIAL_\d+>|<seed:[be]os>|<\w+_of_\w+>|<sep>"
    r"|\]~b\]|\[e~\[|\]<\]minimax\[>\[|｜DSML｜"
)
_ADDED = re.compile(r"</?(?:\w+:)?(?:think|tool_calls?|arg_key|arg_value|assistant)>")


def family_of(template):
    matches = (name for name, start in _TEMPLATE_PREFIXES.items() if template.startswith(start))
    return next(matches, None)


TEMPLATES = [name for name in ["smollm3", *assets.template_names()] if family_of(name)]


class Model:
    def __init__(self, files, splitter, encoder):
        self.splitter = splitter
        self.encoder = encoder
        self.template = ChatTemplate(ChatFormat.of(files, splitter.family))

    def prompt_ids(self, messages, **options):
        prompt = self.template.render(messages, **options)
        return self.encoder.encode(prompt.text, prompt.literal_spans)

    def generation(self, history, message, tools=None):
        """The prompt, and the tokens of a model that says `message` as its template writes it."""
        options = {"tools": tools, "thinking": Thinking(enabled=True)}
        asking = self.template.render(history, **options)
        answered = self.template.render([*history, message], add_generation_prompt=False, **options)
        if _is_prefill(answered.text, message):
            answered = self.template.render([*history, message, say("user", "And?")], **options)

        # Templates rewrite earlier turns as a chat grows, so the two are aligned on the last one.
        last_words = history[-1]["content"]
        before, _, whole_header = asking.text.rpartition(last_words)
        start, header = answered.text.rindex(last_words) + len(last_words), whole_header
        while not (found := _however_spaced(header).match(answered.text, start)):
            header = header[: max(header.rindex("<"), header.rstrip().rfind("\n"))]
        cut = found.end()
        # One that writes no earlier reasoning also leaves out the opener that it prompts with.
        header = header if re.search("think|thought", whole_header[len(header) :]) else whole_header
        prompt_ids = self.encoder.encode(before + last_words + header, asking.literal_spans)

        # Tags in the message's own strings are spelled with ordinary tokens, as look-alikes.
        spans = [(start - cut, end - cut) for start, end in answered.literal_spans if start >= cut]
        output = answered.text[cut:].partition(_REMINDER)[0]
        spans = [span for span in spans if span[1] <= len(output)]
        output_ids = self.encoder.encode(output, spans)[len(self.encoder.encode("")) :]
        ends = (at + 1 for at, token in enumerate(output_ids) if token in self.splitter.end_ids)
        return prompt_ids, output_ids[: next(ends, None)]


def _is_prefill(text, message):
    """Nemotron Nano 2 writes a last answer into the reasoning that its prompt opens."""
    return not message.get("tool_calls") and f"<think>\n{message['content']}" in text


def _however_spaced(text):
    body = text.rstrip()
    signs = "".join(rf"\s*{re.escape(sign)}" for sign in "".join(body.split()))
    return re.compile(f"{signs}(?:{re.escape(text[len(body) :])})?")


def stand_in(template, has_tokens=True):
    """A checkpoint for a template whose vocabulary is not to be had: bytes, and its markers."""
    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(BPE({letter: id for id, letter in enumerate(letters)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    # Some templates put their markers together from parts.
    chat = [say("user", "Why?"), say("assistant", "So."), say("user", "And?")]
    text = template + SandboxedTemplate(template, SPECIAL_TOKENS).probe(chat)
    special, added = (sorted(set(each.findall(text))) for each in (_SPECIAL, _ADDED))
    tokenizer.add_special_tokens([*SPECIAL_TOKENS.values(), *special * has_tokens])
    tokenizer.add_tokens(added * has_tokens)
    return Checkpoint(Path(), tokenizer, SPECIAL_TOKENS, template, {}, {})


@cache
def collected():
    """Every template of llama.cpp's collection and of trl's, by its name in either."""
    paths = assets.llama_cpp_templates()
    of_llama_cpp = {name: path.read_text(encoding="utf-8") for name, path in paths.items()}
    return of_llama_cpp | {name: assets.template(name) for name in assets.template_names()}


def served(files, family=None):
    return Model(files, Splitter(files, family), PromptEncoder(files))


@cache
def model(template):
    """Templates of the tested families get a real vocabulary, and the others a stand-in."""
    if template not in TEMPLATES:
        return served(stand_in(collected()[template]))
    family = family_of(template)
    files = dataclasses.replace(checkpoint(family), chat_template=source(template))
    return Model(files, *_splitter_and_encoder(family))


@cache
def _splitter_and_encoder(family):
    return Splitter(checkpoint(family), family), PromptEncoder(checkpoint(family))
