"""Fields of other servers that would change the answer. To ignore them would mislead."""

_NO_DISAGGREGATION = "prefill and decode are not served apart"
_BY_MODEL = "name one of the server's adapters as the model"

REFUSED = {
    "allowed_token_ids": "use guided_choice, or logit_bias",
    "bad_words": "use logit_bias",
    "chat_template": "only the operator sets the template, with --chat-template",
    "detokenize": "there is always text, so use return_token_ids",
    "disaggregated_params": _NO_DISAGGREGATION,
    "ec_transfer_params": _NO_DISAGGREGATION,
    "guided_whitespace_pattern": "the layout of JSON is fixed",
    "kv_transfer_params": _NO_DISAGGREGATION,
    "logits_processors": "no code of a client's choice is run",
    "logprob_token_ids": "use top_logprobs",
    "lora_path": _BY_MODEL,
    "lora_request": _BY_MODEL,
    "prompt_embeds": "send text or token ids",
    "prompt_ignore_length": "which tokens a penalty counts is fixed",
    "prompt_logprobs": "only generated tokens have log-probabilities",
    "prompt_token_ids_b64": "use prompt_token_ids",
    "repetition_detection": "use max_tokens, or a thinking budget",
    "return_context_logits": "only generated tokens have log-probabilities",
    "return_prompt_text": "use /tokenize and /detokenize",
    "return_tokens_as_token_ids": "use return_token_ids",
    "return_weight_versions": "the weights never change",
    "structural_tag": "use strict tools",
    "truncate_prompt_tokens": "a prompt is never cut",
    "use_beam_search": "there is no beam search",
    "vllm_xargs": "there are no plugins",
    "watermarking": "there are no watermarks",
}


def asks_for(name: str, value: object) -> bool:
    """Whether a refused field has a value that changes anything."""
    if name == "detokenize":
        return value is False
    if name == "prompt_logprobs":  # With 0, the prompt's own tokens are reported.
        return value is not None and value is not False
    if name == "thinking_token_budget":
        return value not in (None, -1)
    return bool(value)
