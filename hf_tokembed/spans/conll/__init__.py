"""CoNLL files: a word on each line, with its label, and a blank line after each sentence."""
