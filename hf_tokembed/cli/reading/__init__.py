"""The user's files as Arrow tables. docs/reference/files.md has the rules: where they leave two readings, stop."""

from hf_tokembed.cli.reading.corpus import Batch, Corpus
from hf_tokembed.cli.reading.source import InputError, ReadOptions, Source

__all__ = ["Batch", "Corpus", "InputError", "ReadOptions", "Source"]
