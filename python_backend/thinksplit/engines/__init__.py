"""What generates the tokens: the `Engine` protocol and its implementations."""
