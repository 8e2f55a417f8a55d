"""The two tokenizers. Importing this registers them with `AutoTokenizer`."""

from transformers import AutoTokenizer, PreTrainedConfig

from hf_tokembed.tokenization.character import CharacterTokenizer
from hf_tokembed.tokenization.files import SAVED_CLASS_NAMES
from hf_tokembed.tokenization.wordpiece import WordPieceTokenizer

# AutoTokenizer finds a saved class by its name, but only registers one beside a config. These belong to no model.
for _tokenizer in (WordPieceTokenizer, CharacterTokenizer):
    _config = type(f"{_tokenizer.__name__}Config", (PreTrainedConfig,), {"__module__": __name__})
    _saved = SAVED_CLASS_NAMES[_tokenizer.__name__]
    for _alias in (_saved, _saved.removesuffix("Fast")):  # it drops one "Fast" before most of its lookups
        AutoTokenizer.register(_config, _tokenizer, type(_alias, (), {}), _tokenizer, exist_ok=True)
