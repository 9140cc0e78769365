"""The family is found from the vendors' own templates, and never guessed for a stranger."""

import dataclasses
import logging
from functools import cache

import pytest

from tests import assets
from tests.chat.support import checkpoint, source
from tests.families.models import TEMPLATES, family_of
from thinksplit import Splitter
from thinksplit.families import choose_family
from thinksplit.protocol.settings import Settings

# Other models that do write a known family's format.
RELATIVES = {
    "diffusion_gemma": "gemma4",
    "llama3": "llama3",
    "qwen2_5": "hermes",
    "qwen2_5_base": "hermes",
    "qwen2_5_v2": "hermes",
}
STRANGERS = sorted(set(assets.template_names()) - set(TEMPLATES) - set(RELATIVES))


@cache
def added_tokens(family):
    added = checkpoint(family).tokenizer.get_added_tokens_decoder()
    return {token.content for token in added.values()}


def detect(template, tokens):
    return choose_family(None, source(template), tokens)


@pytest.mark.parametrize("template", TEMPLATES)
def test_a_vendors_template_gives_its_family(template):
    family = family_of(template)
    assert detect(template, added_tokens(family)).family.name == family


@pytest.mark.parametrize(("template", "family"), RELATIVES.items())
def test_a_relative_gets_the_family_whose_format_it_writes(template, family):
    assert detect(template, ()).family.name == family


@pytest.mark.parametrize("template", STRANGERS)
def test_a_stranger_is_not_guessed(template):
    # Many models borrow a vocabulary, markers and all, without writing its owner's format.
    for tokens in ((), added_tokens("qwen3"), added_tokens("smollm3"), added_tokens("glm")):
        choice = detect(template, tokens)
        assert choice.family.name == "plain"
        assert "--family" in choice.why


@pytest.mark.parametrize("vocabulary", ["qwen3", "llama3"])
def test_a_distill_is_deepseek_whatever_its_vocabulary(vocabulary):
    assert detect("deepseek_r1_distill", added_tokens(vocabulary)).family.name == "deepseek_r1"


def test_a_replaced_template_changes_the_family():
    files = dataclasses.replace(checkpoint("lfm2"), chat_template=source("qwen3_6"))
    assert Splitter(files).family.name == "qwen3_5"


@pytest.mark.parametrize(("family", "level"), [("qwen3", logging.INFO), (None, logging.WARNING)])
def test_the_library_logs_why(log, family, level):
    splitter = Splitter.from_pretrained(assets.vocabulary("smollm2"), family)
    assert log.record_tuples == [("thinksplit", level, splitter.why)]


def test_a_step_logs_why_only_if_asked(log):
    settings = Settings(tokenizer=str(assets.vocabulary("smollm2")))
    settings.open_model()
    assert not log.messages
    _, splitter = settings.open_model(logs_family=True)
    assert log.messages == [splitter.why]


def test_opening_a_model_leaves_the_logger_as_it_was(monkeypatch):
    logger = logging.getLogger("thinksplit")
    monkeypatch.setattr(logger, "disabled", True)
    Settings(tokenizer=str(assets.vocabulary("smollm2"))).open_model()
    assert logger.disabled
