"""Detokenizing and splitting, beside vLLM, SGLang, transformers and a bare tokenizer."""
