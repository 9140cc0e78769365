"""The whole server against a stock-style ensemble, on the replay engine."""
