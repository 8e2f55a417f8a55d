"""The tokenizers. Importing this registers them with `AutoTokenizer`."""

from hf_tokembed._compat import register_tokenizer
from hf_tokembed.tokenization import earlier, pickles  # noqa: F401
from hf_tokembed.tokenization.classes.character import CharacterTokenizer
from hf_tokembed.tokenization.classes.tagged import TaggedTokenizer
from hf_tokembed.tokenization.classes.wordpiece import WordPieceTokenizer
from hf_tokembed.tokenization.door import CLASSES

__all__ = ["CharacterTokenizer", "TaggedTokenizer", "WordPieceTokenizer"]

for _kind in CLASSES:
    register_tokenizer(_kind)
