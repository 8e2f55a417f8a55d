"""The three tokenizer classes and their base."""
