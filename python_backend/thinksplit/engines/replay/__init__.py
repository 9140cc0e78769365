"""The engine that plays recorded generations."""
