"""LiteLLM and LangChain: `pip install -e ".[clients]"`, then `pytest tests/clients`."""

import os

from tests.server.conftest import server, stream  # noqa: F401 (fixtures)

# Read on import. With these, the clients talk to nothing but the server under test.
os.environ |= {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_MODE": "PRODUCTION",  # Otherwise it loads `.env` files.
    "LANGSMITH_TRACING": "false",
    "LANGSMITH_TRACING_V2": "false",
    "LANGCHAIN_TRACING_V2": "false",
}
