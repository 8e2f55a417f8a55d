"""Text to model-ready vectors: exact, fast tokenizers and tag-aware embeddings for Hugging Face."""

from hf_tokembed.vocab import Vocab

__all__ = ["Vocab"]
