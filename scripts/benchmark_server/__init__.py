"""The whole server on a fake engine, beside three Rust frontends and a stock-style ensemble."""
