"""Labelled ranges of characters. Nothing here needs a tokenizer or torch."""
