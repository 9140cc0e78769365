"""`/v1/messages`, which is Anthropic's API."""
