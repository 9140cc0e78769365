"""The request that each route of an API takes."""

from thinksplit.frontend.apis.chat import ChatRequest
from thinksplit.frontend.apis.common import ApiRequest
from thinksplit.frontend.apis.completions import CompletionRequest
from thinksplit.frontend.apis.messages.request import CountTokensRequest, MessagesRequest
from thinksplit.frontend.apis.responses.request import ResponsesRequest
from thinksplit.frontend.apis.tokens import DetokenizeRequest, TokenizeRequest

APIS: dict[str, type[ApiRequest]] = {
    "/v1/chat/completions": ChatRequest,
    "/v1/completions": CompletionRequest,
    "/v1/responses": ResponsesRequest,
    "/v1/messages": MessagesRequest,
    "/v1/messages/count_tokens": CountTokensRequest,
    "/tokenize": TokenizeRequest,
    "/detokenize": DetokenizeRequest,
}
