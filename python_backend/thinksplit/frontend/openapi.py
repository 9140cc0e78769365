"""The OpenAPI description of the routes, with request bodies as the server checks them."""

from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

import msgspec
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from thinksplit.frontend.apis.common import SAMPLING_FIELDS
from thinksplit.protocol.sampling import Sampling

_RESPONSES = {
    "200": {"description": "The answer, in the shape of the API that the route follows"},
    "default": {"description": "An error, in OpenAI's shape, or Anthropic's under /v1/messages"},
}
_NAME = {"name": "name", "in": "path", "required": True, "schema": {"type": "string"}}


def openapi_document(apis: Mapping[str, type[BaseModel]]) -> dict[str, Any]:
    references, schemas = models_json_schema(
        [(shape, "validation") for shape in apis.values()],
        ref_template="#/components/schemas/{model}",
    )
    declared = msgspec.json.schema(Sampling)["$defs"]["Sampling"]["properties"]
    # What a request leaves out is the model's default, and not the declared neutral value.
    sampling = {
        name: {key: value for key, value in declared[name].items() if key != "default"}
        for name in SAMPLING_FIELDS
    }
    paths: dict[str, Any] = {}
    for path, shape in apis.items():
        schemas["$defs"][shape.__name__]["properties"] |= sampling
        content = {"application/json": {"schema": references[shape, "validation"]}}
        body = {"required": True, "content": content}
        paths[path] = {"post": {"requestBody": body, "responses": _RESPONSES}}
    for path in ("/v1/models", "/health", "/health/ready", "/health/live", "/metrics"):
        paths[path] = {"get": {"responses": _RESPONSES}}
    for method, suffix in (("get", ""), ("post", "/load"), ("post", "/unload")):
        operation = {"parameters": [_NAME], "responses": _RESPONSES}
        paths["/v1/models/{name}" + suffix] = {method: operation}
    return {
        "openapi": "3.1.0",
        "info": {"title": "thinksplit", "version": version("thinksplit")},
        "paths": paths,
        "components": {"schemas": schemas["$defs"]},
    }
