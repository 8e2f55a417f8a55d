"""The tokenizers. Importing this registers them with `AutoTokenizer`."""

from hf_tokembed._compat import register_tokenizer
from hf_tokembed.tokenization.character import CharacterTokenizer
from hf_tokembed.tokenization.loading import CLASSES
from hf_tokembed.tokenization.tagged import TaggedTokenizer
from hf_tokembed.tokenization.wordpiece import WordPieceTokenizer

__all__ = ["CharacterTokenizer", "TaggedTokenizer", "WordPieceTokenizer"]

for _kind in CLASSES:
    register_tokenizer(_kind)
