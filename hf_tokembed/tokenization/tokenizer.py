"""The base class of our tokenizers."""

from hf_tokembed.tokenization.folders import FolderMethods as Tokenizer

__all__ = ["Tokenizer"]
