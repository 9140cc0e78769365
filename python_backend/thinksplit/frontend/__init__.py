"""The HTTP frontend. It parses no model text: requests become tensors, and events become JSON."""
