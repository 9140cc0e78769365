"""Each API is a mapping: its request to a `Job`, and the events back through a `Writer`."""
