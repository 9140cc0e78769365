"""`/v1/completions`: raw text in and out. No template is applied, and nothing is split."""

from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar

from pydantic import Field

from thinksplit.chat import ChatTemplate, Prompt
from thinksplit.errors import RequestError
from thinksplit.frontend.apis.choices import ChoicesWriter, StreamOptions, check_best_of, extras_of
from thinksplit.frontend.apis.common import MAX_CHOICES, ApiRequest
from thinksplit.frontend.apis.fields import Json, Many, Member, TokenIds
from thinksplit.frontend.apis.guides import ResponseFormat
from thinksplit.frontend.job import Job
from thinksplit.frontend.settings import FrontendSettings
from thinksplit.protocol.messages import Update
from thinksplit.protocol.sampling import MAX_ALTERNATIVES
from thinksplit.split.events import Content, Finish

_Several = Annotated[Many[Member], Field(min_length=1)]
_Ids = Annotated[TokenIds, Field(min_length=1)]


class CompletionRequest(ApiRequest):
    refused: ClassVar[dict[str, str]] = ApiRequest.refused | {
        "suffix": "write the model's own fill-in markers into the prompt",
        "thinking_token_budget": "raw text has no reasoning, so use chat completions",
    }

    prompt: str | _Several[str] | _Ids | _Several[_Ids]
    max_tokens: Annotated[int, Field(ge=1)] | None = None
    n: Annotated[int, Field(ge=1, le=MAX_CHOICES)] = 1
    best_of: int | None = None
    echo: bool = False
    logprobs: Annotated[int, Field(ge=0, le=MAX_ALTERNATIVES)] | None = None
    response_format: ResponseFormat = ResponseFormat()
    stream_options: StreamOptions = StreamOptions()

    @property
    def prompts(self) -> list[Any]:
        """All are strings, or all are lists of token ids."""
        is_one = isinstance(self.prompt, str) or isinstance(self.prompt[0], int)
        return [self.prompt] if is_one else list(self.prompt)

    def job(self, template: ChatTemplate, settings: FrontendSettings) -> Job:
        check_best_of(self.best_of, self.n)
        if self.echo and self.logprobs is not None:
            raise RequestError("echo cannot go with logprobs: the prompt's tokens have none")
        if self.echo and not isinstance(self.prompts[0], str):
            raise RequestError("echo cannot go with token ids: use /detokenize", param="echo")
        if len(self.prompts) * self.n > MAX_CHOICES:
            raise RequestError(f"n times the number of prompts is over the limit of {MAX_CHOICES}")
        split = {"reasoning_format": "raw", "start_state": "content", "stop": self.stop or None}
        sampling = {
            "max_tokens": self.max_tokens,
            "logprobs": self.logprobs,
            "guide": self.response_format.guide(),
            "thinking_token_budget": -1,
        }
        prompts = [Prompt(each, []) if isinstance(each, str) else each for each in self.prompts]
        adds_bos = self.add_special_tokens is not False
        return self.job_of(prompts, self.n, split, sampling, adds_bos=adds_bos)

    def writer(self, model: str, settings: FrontendSettings) -> "CompletionWriter":
        return CompletionWriter(self, model)


class CompletionWriter(ChoicesWriter):
    id_prefix = "cmpl"
    whole_object = chunk_object = "text_completion"

    def __init__(self, request: CompletionRequest, model: str) -> None:
        super().__init__(model, request.n, request.stream_options)
        self._wants_logprobs = request.logprobs is not None
        echoed = request.prompts if request.echo else []
        self._echoes = dict(enumerate(text for text in echoed for _ in range(request.n)))
        self._offsets: Counter[int] = Counter()

    def chunk_choices(self, choice: int, update: Update) -> list[Json]:
        return [self.whole_choice(choice, update)] if update.events else []

    def held_choices(self) -> list[Json]:
        return [
            {"index": choice, "text": echo, "logprobs": None, "finish_reason": None}
            for choice, echo in self._echoes.items()
        ]

    def whole_choice(self, choice: int, update: Update) -> Json:
        text = "".join(event.text for event in update.events if isinstance(event, Content))
        last = update.events[-1]
        prompt = {"prompt_token_ids": update.prompt_ids} if update.prompt_ids else {}
        return {
            "index": choice,
            "text": self._echoes.pop(choice, "") + text,
            "logprobs": self._logprobs(choice, update.logprobs) if self._wants_logprobs else None,
            "finish_reason": last.reason if isinstance(last, Finish) else None,
            **extras_of(update),
            **prompt,
        }

    def _logprobs(self, choice: int, entries: Sequence[Json]) -> Json:
        offsets = []
        for entry in entries:
            offsets.append(self._offsets[choice])
            self._offsets[choice] += len(entry["token"])
        return {
            "tokens": [entry["token"] for entry in entries],
            "token_logprobs": [entry["logprob"] for entry in entries],
            "top_logprobs": [
                {each["token"]: each["logprob"] for each in [*entry["top_logprobs"], entry]}
                for entry in entries
            ],
            "text_offset": offsets,
        }
