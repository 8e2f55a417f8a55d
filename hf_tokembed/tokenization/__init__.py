"""The two tokenizers. Importing this registers them with `AutoTokenizer`."""

from transformers import AutoTokenizer, PreTrainedConfig

from hf_tokembed.tokenization.character import CharacterTokenizer
from hf_tokembed.tokenization.wordpiece import WordPieceTokenizer

# AutoTokenizer finds a saved class by its name, but only registers one beside a config. These belong to no model.
for _tokenizer in (WordPieceTokenizer, CharacterTokenizer):
    _placeholder = type(f"{_tokenizer.__name__}Config", (PreTrainedConfig,), {"__module__": __name__})
    AutoTokenizer.register(_placeholder, _tokenizer, exist_ok=True)
