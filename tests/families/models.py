"""The vendors' templates, each with its family's vocabulary and splitter."""

import dataclasses
from functools import cache

from tests import assets
from tests.chat.support import checkpoint, source
from thinksplit import Splitter
from thinksplit.chat import ChatFormat, ChatTemplate, Thinking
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


def family_of(template):
    matches = (name for name, start in _TEMPLATE_PREFIXES.items() if template.startswith(start))
    return next(matches, None)


TEMPLATES = [name for name in ["smollm3", *assets.template_names()] if family_of(name)]


class Model:
    def __init__(self, files, splitter, encoder):
        self.splitter = splitter
        self.encoder = encoder
        self._files = files
        family = self.splitter.family
        self.template = ChatTemplate(
            ChatFormat(
                files.chat_template,
                files.special_tokens,
                self.encoder.control_tokens,
                family.history_markers,
                family.call_ids,
            )
        )

    def prompt_ids(self, messages, **options):
        prompt = self.template.render(messages, **options)
        return self.encoder.encode(prompt.text, prompt.literal_spans)

    def generation(self, history, message, tools=None):
        """The prompt, and the tokens of a model that says `message` as its template writes it."""
        options = {"tools": tools, "thinking": Thinking(enabled=True)}
        asking = self.template.render(history, **options)
        answered = self.template.render([*history, message], add_generation_prompt=False, **options)

        # Templates rewrite earlier turns as a chat grows, so the two are aligned on the last one.
        last_words = history[-1]["content"]
        header = asking.text.rpartition(last_words)[2]
        start = answered.text.rindex(last_words) + len(last_words)
        # One that writes no earlier reasoning also leaves out the opener that it prompts with.
        while not answered.text.startswith(header, start):
            header = header[: header.rindex("<")]
        cut = start + len(header)
        prompt = asking.text[: asking.text.rindex(last_words)] + last_words + header
        prompt_ids = self.encoder.encode(prompt, asking.literal_spans)

        # Tags in the message's own strings are spelled with ordinary tokens, as look-alikes.
        spans = [(start - cut, end - cut) for start, end in answered.literal_spans if start >= cut]
        output_ids = self.encoder.encode(answered.text[cut:], spans)[len(self.encoder.encode("")) :]
        ends = (at + 1 for at, token in enumerate(output_ids) if token in self._files.eos_ids)
        return prompt_ids, output_ids[: next(ends, None)]


@cache
def model(template):
    family = family_of(template)
    files = dataclasses.replace(checkpoint(family), chat_template=source(template))
    return Model(files, *_splitter_and_encoder(family))


@cache
def _splitter_and_encoder(family):
    return Splitter(checkpoint(family), family), PromptEncoder(checkpoint(family))
