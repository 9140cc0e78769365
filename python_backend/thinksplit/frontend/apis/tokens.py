"""`/tokenize` and `/detokenize`, in vLLM's shapes."""

from typing import Annotated

from pydantic import model_validator

from thinksplit.chat import ChatTemplate, Prompt
from thinksplit.frontend.apis.chat import ChatPrompt, Message
from thinksplit.frontend.apis.common import MAX_MESSAGES, ApiRequest
from thinksplit.frontend.apis.fields import Json, Many, TokenIds, at_most
from thinksplit.frontend.job import Job, TokenWriter
from thinksplit.frontend.settings import FrontendSettings
from thinksplit.protocol.messages import Tokenize, TokenOptions, Tokens


class TokenizeRequest(ChatPrompt):
    """Of the very prompt that a completion or a chat with the same fields has."""

    messages: Annotated[Many[Message], at_most(MAX_MESSAGES, "messages")] = []
    prompt: str | None = None
    return_token_strs: bool = False

    @model_validator(mode="after")
    def _require_one(self) -> "TokenizeRequest":
        if (self.prompt is None) == (not self.messages):
            raise ValueError("give either prompt or messages")
        return self

    def job(self, template: ChatTemplate, settings: FrontendSettings) -> Job:
        if self.prompt is None:
            return super().job(template, settings)
        return _job_of(Prompt(self.prompt), adds_bos=self.add_special_tokens is not False)

    def writer(self, model: str, settings: FrontendSettings) -> TokenWriter:
        return TokenWriter(Tokenize(with_pieces=self.return_token_strs), _tokenized)


class DetokenizeRequest(ApiRequest):
    tokens: TokenIds

    def job(self, template: ChatTemplate, settings: FrontendSettings) -> Job:
        return _job_of(self.tokens, adds_bos=False)

    def writer(self, model: str, settings: FrontendSettings) -> TokenWriter:
        return TokenWriter(Tokenize(with_text=True), _detokenized)


def _job_of(prompt: Prompt | list[int], adds_bos: bool) -> Job:
    options = TokenOptions(adds_bos=adds_bos)
    return Job(
        [prompt], choices_per_prompt=1, split={}, sampling={}, stream=False, token_options=options
    )


def _tokenized(tokens: Tokens, context_length: int) -> Json:
    return {
        "count": len(tokens.ids),
        "max_model_len": context_length,
        "tokens": tokens.ids,
        "token_strs": tokens.pieces,
    }


def _detokenized(tokens: Tokens, context_length: int) -> Json:
    return {"prompt": tokens.text}
