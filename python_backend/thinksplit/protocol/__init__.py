"""All that crosses a process: tensors, messages, a request's options, errors and settings."""
