"""A module for each contestant, imported only in the environment that has its packages.

Each has a class `Contestant`, made from a case before the clock starts:
- `streamed()` takes a token at a time and returns the deltas, which `read` adds up afterwards.
- `whole()` takes all tokens at once and returns the answer.
"""
