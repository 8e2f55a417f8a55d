"""The tokenizers. Importing this registers them with `AutoTokenizer`."""

from hf_tokembed._compat import register_tokenizer
from hf_tokembed.tokenization.character import CharacterTokenizer
from hf_tokembed.tokenization.wordpiece import WordPieceTokenizer

for _kind in (WordPieceTokenizer, CharacterTokenizer):
    register_tokenizer(_kind)
