"""The three Triton models of the ensemble, and the contract between them and their callers."""
