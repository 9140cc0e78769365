import random

import pytest
from tokenizers import Tokenizer, decoders, models

from tests.core.models import model
from thinksplit import Splitter
from thinksplit.errors import SetupError

TEXT = " Two  spaces, isn't it ?\n\tПривет, 世界 🦀‍🔥 𝔘 \x00 é é \r\n"
SUBJECTS = [("qwen3", None), ("gpt_oss", None), ("deepseek_r1", None), ("llama3", None)]
SUBJECTS += [("gemma4", None), ("qwen3_5", "llama2")]


@pytest.fixture(params=SUBJECTS, ids=str)
def subject(request):
    return model(*request.param)


def detokenize(subject, ids, prompt=()):
    return subject.split_ids(list(prompt), ids, reasoning_format="raw").content


@pytest.mark.slow
def test_text_equals_the_tokenizers_own_decoding(subject):
    for text in (TEXT, TEXT.strip()):
        ids = subject.encode(text)
        assert detokenize(subject, ids) == subject.tokenizer.decode(ids)


@pytest.mark.slow
def test_random_tokens_equal_the_tokenizers_own_decoding(subject):
    rng, size = random.Random(0), subject.tokenizer.get_vocab_size()
    ids = [*rng.sample(range(size + 50), 3000), *subject.tokenizer.get_added_tokens_decoder()]
    # With a word after each, since byte fallback replaces a whole run of bytes if one is invalid.
    word = subject.encode("word")
    ids = [each for id in ids if id not in subject.splitter.end_ids for each in (id, *word)]
    assert detokenize(subject, ids) == subject.tokenizer.decode(ids, skip_special_tokens=False)


@pytest.mark.parametrize(
    ("data", "text"),
    [
        (b"a\xf0\x9f\xa6", "a"),
        (b"a\xf0\x9fb", "a�b"),
        (b"a\xe0\x80", "a��"),
        (b"a\xed\xa0", "a��"),
        (b"a\xed\xa0\x80", "a���"),
        (b"a\xed\x9f", "a"),
    ],
)
def test_invalid_bytes_are_replaced_and_an_unfinished_end_is_dropped(subject, data, text):
    ids = subject.encode(data)
    assert detokenize(subject, ids) == text
    assert detokenize(subject, [*ids, subject.splitter.end_ids[0]]) == text


def test_ids_outside_the_vocabulary_have_no_text(subject):
    first, second = subject.encode("é".encode())
    assert detokenize(subject, [-1, first, 10**12, second, 999_999]) == "é"
    assert subject.splitter.token_bytes(-1) == b""


def test_the_output_completes_the_prompts_last_character(subject):
    ids = subject.encode("a🦀".encode())
    assert detokenize(subject, ids[3:], prompt=ids[:3]) == "🦀"


@pytest.mark.parametrize(
    ("prompt", "content"),
    [
        ("<|im_start|>assistant\n", "Paris"),
        ("<|im_start|>assistant\n<think>\n\n</think>\n\n", "Paris"),
        ("<|im_start|>assistant\nIt is", " Paris"),
        ("The capital is", " Paris"),
    ],
)
def test_sentencepiece_keeps_its_first_space_only_in_continued_text(prompt, content):
    subject = model("qwen3_5", "llama2")
    assert subject.split_ids(subject.encode(prompt), subject.encode("Paris")).content == content


def test_a_metaspace_decoder_is_read_and_an_unknown_one_is_refused(tmp_path):
    tokenizer = Tokenizer(models.WordLevel({"▁a": 0, "b": 1}, unk_token="b"))
    tokenizer.decoder = decoders.Metaspace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    assert Splitter.from_pretrained(tmp_path).split([], [0, 1, 0]).content == "ab a"

    tokenizer.decoder = decoders.WordPiece()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    with pytest.raises(SetupError, match="WordPiece decoder is not supported"):
        Splitter.from_pretrained(tmp_path)
