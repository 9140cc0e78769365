"""Every request field of vLLM 0.36 and of trtllm-serve 1.3 is applied, refused, or idle.

The names are those of their chat, completion and Responses requests, and of vLLM's older
`guided_` fields. OpenAI's own, which both servers repeat, are tested with each API.
"""

import json
from functools import cache

import pytest

from tests import assets
from thinksplit.chat import ChatFormat, ChatTemplate
from thinksplit.errors import RequestError
from thinksplit.frontend.apis.fields import FILE_NOTE, IMAGE_NOTE
from thinksplit.frontend.apis.refused import REFUSED
from thinksplit.frontend.app import APIS
from thinksplit.frontend.rendering import render
from thinksplit.frontend.settings import FrontendSettings

HI = [{"role": "user", "content": "Hi"}]
LEAST = {
    "chat/completions": {"messages": HI},
    "completions": {"prompt": "Hi"},
    "responses": {"input": "Hi"},
    "messages": {"messages": HI},
}
ALL, CHAT, TEXT = list(LEAST), ["chat/completions"], ["completions"]
CONVERSATIONS = [api for api in LEAST if api != "completions"]
APPLIED, IDLE, REFUSAL = "applied", "idle", "refused"

FIELDS = [
    # The name, the APIs, a value that changes nothing, another, and what becomes of that one.
    ("top_k", ALL, None, 5, APPLIED),
    ("min_p", ALL, None, 0.1, APPLIED),
    ("repetition_penalty", ALL, None, 1.1, APPLIED),
    ("ignore_eos", ALL, None, True, APPLIED),
    ("min_tokens", ALL, None, 3, APPLIED),
    ("cache_salt", ALL, None, "tenant", APPLIED),
    ("stop_token_ids", ALL, [], [5], APPLIED),
    ("include_stop_str_in_output", ALL, False, True, APPLIED),
    ("skip_special_tokens", ALL, False, True, APPLIED),
    ("return_token_ids", CHAT + TEXT, False, True, APPLIED),
    ("add_special_tokens", TEXT, True, False, APPLIED),
    ("prompt_token_ids", CHAT, [], [5], APPLIED),
    ("guided_json", ALL, None, {"type": "array"}, APPLIED),
    ("guided_json", ALL, "", {}, APPLIED),
    ("guided_regex", ALL, None, "a+", APPLIED),
    ("guided_choice", ALL, None, ["a"], APPLIED),
    ("guided_grammar", ALL, None, 'root ::= "a"', APPLIED),
    ("structured_outputs", ALL, {"disable_any_whitespace": True}, {"json": {"a": 1}}, APPLIED),
    ("structured_outputs", ALL, {"json_object": False}, {"grammar": 'root ::= "a"'}, APPLIED),
    ("response_format", CHAT + TEXT, {"type": "text"}, {"type": "ebnf", "ebnf": "x"}, APPLIED),
    ("thinking_token_budget", CONVERSATIONS, None, 5, APPLIED),
    ("include_reasoning", CONVERSATIONS, True, False, APPLIED),
    ("thinking", CONVERSATIONS, {"keep": "all"}, {"effort": "none"}, APPLIED),
    ("chat_template_kwargs", CONVERSATIONS, {}, {"enable_thinking": False}, APPLIED),
    ("documents", CONVERSATIONS, [], [{"title": "Tides"}], APPLIED),
    ("add_generation_prompt", CHAT, True, False, APPLIED),
    ("continue_final_message", CHAT, False, True, APPLIED),
    ("allowed_token_ids", ALL, None, [5], REFUSAL),
    ("bad_words", ALL, [], ["a"], REFUSAL),
    ("use_beam_search", ALL, False, True, REFUSAL),
    ("best_of", CHAT + TEXT, 1, 2, REFUSAL),
    ("guided_choice", ALL, None, [], REFUSAL),
    ("structured_outputs", ALL, {}, {"json_schema": {"type": "array"}}, REFUSAL),
    ("suffix", TEXT, "", "}", REFUSAL),
    ("thinking_token_budget", TEXT, -1, 0, REFUSAL),
    ("add_special_tokens", CONVERSATIONS, False, True, REFUSAL),
    ("chat_template", ALL, None, "{{ 1 }}", REFUSAL),
    ("detokenize", ALL, True, False, REFUSAL),
    ("truncate_prompt_tokens", ALL, None, 5, REFUSAL),
    ("prompt_logprobs", ALL, None, 0, REFUSAL),
    ("logprob_token_ids", ALL, [], [5], REFUSAL),
    ("prompt_embeds", ALL, None, "AA==", REFUSAL),
    ("prompt_ignore_length", ALL, 0, 5, REFUSAL),
    ("prompt_token_ids_b64", ALL, None, "AA==", REFUSAL),
    ("lora_request", ALL, None, {"lora_path": "/a"}, REFUSAL),
    ("lora_path", ALL, None, "/a", REFUSAL),
    ("kv_transfer_params", ALL, None, {"do_remote_decode": True}, REFUSAL),
    ("ec_transfer_params", ALL, None, {"a": 1}, REFUSAL),
    ("disaggregated_params", ALL, None, {"request_type": "context_only"}, REFUSAL),
    ("vllm_xargs", ALL, {}, {"a": 1}, REFUSAL),
    ("logits_processors", ALL, [], ["a.B"], REFUSAL),
    ("watermarking", ALL, False, True, REFUSAL),
    ("repetition_detection", ALL, None, {"min_count": 3}, REFUSAL),
    ("return_tokens_as_token_ids", ALL, False, True, REFUSAL),
    ("return_weight_versions", ALL, False, True, REFUSAL),
    ("return_prompt_text", ALL, False, True, REFUSAL),
    ("return_context_logits", ALL, False, True, REFUSAL),
    ("guided_whitespace_pattern", ALL, None, " *", REFUSAL),
    ("structural_tag", ALL, None, "{}", REFUSAL),
    ("structured_outputs", ALL, {}, {"structural_tag": "{}"}, REFUSAL),
    ("structured_outputs", ALL, {}, {"whitespace_pattern": " *"}, REFUSAL),
    ("structured_outputs", ALL, {}, {"disable_additional_properties": True}, REFUSAL),
    ("structured_outputs", ALL, {}, {"regex": "a", "choice": ["b"]}, REFUSAL),
    ("response_format", CHAT + TEXT, None, {"type": "structural_tag"}, REFUSAL),
    ("enable_response_messages", ["responses"], False, True, REFUSAL),
    ("previous_input_messages", ["responses"], None, HI, REFUSAL),
    # These matter only beside a field that is refused, or beside media.
    ("echo", CHAT, False, True, IDLE),
    ("length_penalty", ALL, 1.0, 2.0, IDLE),
    ("early_stopping", ALL, False, True, IDLE),
    ("truncation_side", ALL, None, "left", IDLE),
    ("media_io_kwargs", ALL, None, {"video": {}}, IDLE),
    ("mm_processor_kwargs", ALL, None, {"fps": 1}, IDLE),
    ("mm_payload", ALL, "tensors", "none", IDLE),
    ("return_mm_kwargs", ALL, None, False, IDLE),
    # These need a setting or a route that this server does not have.
    ("top_p_min", ALL, 0.0, 0.5, IDLE),
    ("spaces_between_special_tokens", ALL, True, False, IDLE),
    ("routed_experts_prompt_start", ALL, 0, 5, IDLE),
    ("return_token_offsets", ALL, False, True, IDLE),
    # These say who asks, or how soon, and not what.
    ("priority", ALL, 0, 1, IDLE),
    ("request_id", ALL, None, "a", IDLE),
    ("session_id", ALL, None, "a", IDLE),
    ("user", ALL, None, "a", IDLE),
    ("conversation_params", ALL, None, {"conversation_id": "a"}, IDLE),
    ("agent_hierarchy", ALL, None, {"agent_id": "a"}, IDLE),
    ("stream_options", CHAT + TEXT, None, {"continuous_usage_stats": True}, IDLE),
    ("stream_interval", ALL, None, 4, IDLE),
    ("guided_decoding_backend", ALL, None, "xgrammar", IDLE),
    ("prompt_cache_options", ALL, None, {"ttl": "30m"}, IDLE),
    ("prompt_cache_retention", ALL, None, "24h", IDLE),
]


IMAGE = {"type": "image", "source": {}}


def document(kind, content):
    return {"type": "document", "source": {"type": kind, "content": content}}


@cache
def template():
    shows_documents = "{% for each in documents or [] %}{{ each.title }}{% endfor %}"
    return ChatTemplate(ChatFormat(template=shows_documents + assets.template("qwen3")))


def job_of(api, fields, **settings):
    body = json.dumps(LEAST[api] | fields).encode()
    return render(APIS[f"/v1/{api}"], body, template(), "m", FrontendSettings(**settings))[0]


@pytest.mark.parametrize(("name", "apis", "neutral", "value", "fate"), FIELDS)
def test_a_field(name, apis, neutral, value, fate):
    for api in apis:
        plain = job_of(api, {})
        assert job_of(api, {name: neutral}) == plain
        if fate == REFUSAL:
            with pytest.raises(RequestError, match=name):
                job_of(api, {name: value})
        else:
            assert (job_of(api, {name: value}) == plain) == (fate == IDLE)


def test_the_list_has_all_that_is_refused():
    assert REFUSED.keys() <= {name for name, *_, fate in FIELDS if fate == REFUSAL}


def test_a_choice_is_matched_to_the_letter():
    guide = job_of("completions", {"guided_choice": ["a.b (c)", "$1|\\"]}).sampling["guide"]
    assert guide == {"kind": "regex", "source": r"(a\.b \(c\)|\$1\|\\)"}


def test_echo_is_refused_where_it_would_repeat_a_message():
    with pytest.raises(RequestError, match="echo"):
        job_of("chat/completions", {"messages": [*HI, {"role": "assistant"}], "echo": True})


def test_tools_in_a_message_are_offered():
    tools = [{"type": "function", "function": {"name": "tide_times"}}]
    job = job_of("chat/completions", {"messages": [{"role": "system", "tools": tools}, *HI]})
    assert job.split["tools"] == tools


@pytest.mark.parametrize(
    ("api", "field", "item"),
    [
        ("chat/completions", "messages", {"role": "user", "content": [{"type": "image_url"}]}),
        ("chat/completions", "messages", {"role": "tool", "content": [{"image_url": {}}]}),
        (
            "responses",
            "input",
            {"type": "function_call_output", "output": [{"type": "input_image"}]},
        ),
        ("messages", "messages", {"role": "user", "content": [{"type": "image", "source": {}}]}),
        (
            "messages",
            "messages",
            {"role": "user", "content": [{"type": "tool_result", "content": [{"type": "image"}]}]},
        ),
        ("messages", "messages", {"role": "user", "content": [document("content", [IMAGE])]}),
        (
            "messages",
            "messages",
            {"role": "assistant", "content": [{"type": "mcp_tool_result", "content": [IMAGE]}]},
        ),
    ],
)
def test_an_image_is_refused_or_becomes_a_note(api, field, item):
    with pytest.raises(RequestError, match="--images note"):
        job_of(api, {field: [*HI, item]})
    assert IMAGE_NOTE in job_of(api, {field: [*HI, item]}, notes_images=True).prompts[0].text


def test_so_is_a_pdf_but_not_a_document_of_text():
    def prompt(block, **settings):
        fields = {"messages": [{"role": "user", "content": [block]}]}
        return job_of("messages", fields, **settings).prompts[0].text

    with pytest.raises(RequestError, match="--images note"):
        prompt(document("base64", "JVBERi0="))
    assert FILE_NOTE in prompt(document("base64", "JVBERi0="), notes_images=True)
    assert "High water" in prompt(document("content", "High water"), notes_images=True)
