"""A request's one declaration, its defaults, and its errors."""

import json

import msgspec
import pytest

from thinksplit.errors import ContextLengthError, RequestError, StoppedError, UnavailableError
from thinksplit.frontend.apis.chat import ChatRequest, ChatWriter
from thinksplit.frontend.apis.choices import ChoicesWriter
from thinksplit.frontend.app import APIS
from thinksplit.frontend.body import parse_body
from thinksplit.frontend.errors import HttpError
from thinksplit.frontend.openapi import openapi_document
from thinksplit.protocol.errors import Failure
from thinksplit.protocol.messages import Update
from thinksplit.protocol.options import Defaults, merge_sampling, merge_split
from thinksplit.protocol.sampling import Sampling
from thinksplit.split.events import CallArguments, CallStart, Content, Finish, Reasoning

LEAST = {"messages": [{"role": "user", "content": "Hi"}], "prompt": "Hi", "input": "Hi"}
FIELDS = [name for name in Sampling.__struct_fields__ if name not in ("logprobs", "lora")]


def parse(shape, **fields):
    least = {name: value for name, value in LEAST.items() if name in shape.model_fields}
    return parse_body(json.dumps(least | fields).encode(), shape)


@pytest.mark.parametrize("shape", APIS.values())
@pytest.mark.parametrize("name", FIELDS)
def test_every_api_checks_every_declared_field_and_names_it(shape, name):
    with pytest.raises(RequestError) as refusal:
        parse(shape, **{name: [[]]})
    assert HttpError.of(refusal.value).param == name
    assert name in openapi_document(APIS)["components"]["schemas"][shape.__name__]["properties"]


@pytest.mark.parametrize(
    "fields",
    [
        {"temperature": 2.5},
        {"logit_bias": {"5": 101}},
        {"logit_bias": {"x": 1}},
        {"cache_salt": ""},
    ],
)
def test_a_value_out_of_range_is_refused_before_anything_is_rendered(fields):
    with pytest.raises(RequestError) as refusal:
        parse(ChatRequest, **fields)
    assert [refusal.value.param] == list(fields)


def test_the_openapi_document_has_the_ranges():
    schema = openapi_document(APIS)["components"]["schemas"]["ChatRequest"]["properties"]
    assert schema["temperature"] == {"type": "number", "minimum": 0, "maximum": 2}
    assert "sampling" not in schema


def test_values_as_clients_spell_them_get_one_spelling():
    given = {"top_k": -1.0, "seed": -1, "top_p": "0.5", "min_p": None, "ignore_eos": 1}
    expected = {"top_k": 0, "seed": 2**64 - 1, "top_p": 0.5, "ignore_eos": True}
    assert parse(ChatRequest, **given, sampling={"temperature": 9}).sampling == expected


def test_the_first_to_set_a_field_wins_even_with_its_neutral_value():
    frontend = Defaults({"start_state": "content"}, {"top_k": 5})
    stored = Defaults({"start_state": "reasoning", "stop": "a"}, {"top_k": 9, "top_p": 0.5})
    model = Defaults(sampling={"temperature": 0.6, "top_p": 0.9, "min_p": 0.1})
    config = merge_sampling({"temperature": 1.0}, [frontend, stored, model])
    assert config.for_engine() == Sampling(top_k=5, top_p=0.5, min_p=0.1)
    options = merge_split({}, [frontend, stored], ["b"])
    assert (options.start_state, options.stop) == ("content", ("a", "b"))


def test_a_bad_split_option_is_named():
    with pytest.raises(RequestError) as refusal:
        merge_split({"tool_choice": "required"}, [])
    assert refusal.value.param == "tool_choice"


@pytest.mark.parametrize(
    "error",
    [RequestError("[unavailable] x", param="p"), ContextLengthError("x"), UnavailableError("x")],
)
def test_an_error_crosses_a_process_whole(error):
    data = msgspec.msgpack.encode(Failure.of(error))
    crossed = msgspec.msgpack.decode(data, type=Failure).exception()
    assert (type(crossed), str(crossed), vars(crossed)) == (type(error), str(error), vars(error))
    from_text = Failure.from_text(f"in ensemble 'e', {Failure.of(error).text()}").exception()
    assert (type(from_text), str(from_text)) == (type(error), str(error))


def test_tritons_own_clients_see_a_stop_as_a_failed_generation():
    assert Failure.of(StoppedError("x")).text() == "[generation_failed] x"


@pytest.mark.parametrize("stream_reasoning", [False, True])
def test_the_chat_writers_frames_give_the_same_bytes_as_encoding_each_chunk(stream_reasoning):
    texts = ['a"', '""', "\u2028\n🦀"]
    events = [*map(Reasoning, texts), *map(Content, texts), *map(Reasoning, texts), Content("b")]
    events += [CallStart(0, "id", "f"), CallArguments(0, "{"), CallArguments(0, "}")]
    request = parse(ChatRequest, n=2, stream_reasoning=stream_reasoning)
    framed, plain = (ChatWriter(request, 'a "" name', "reasoning") for _ in range(2))
    plain._head = framed._head
    for event in [*events, Finish("tool_calls", 9, 3)]:
        for choice in (0, 1):
            update = Update([event])
            assert framed.write(choice, update) == ChoicesWriter.write(plain, choice, update)
