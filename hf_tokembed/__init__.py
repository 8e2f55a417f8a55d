"""Text to model-ready vectors: exact, fast tokenizers and tag-aware embeddings for Hugging Face."""
