"""Reads a tokenizer that is loaded already: its spec, its settings, and whether those two are all there is to it."""

import copy
import json
from dataclasses import replace
from typing import Any

import tokenizers
from transformers import PreTrainedTokenizerBase

from hf_tokembed._compat import EXTRA_TOKENS, NAMED_TOKENS, own_rules
from hf_tokembed.tokenization.base import OUR_SETTINGS, SETTINGS, BaseTokenizer
from hf_tokembed.tokenization.engine.backend import check_not_sampling, from_stock_token, summary
from hf_tokembed.tokenization.engine.document import Unsupported, library_spec
from hf_tokembed.tokenization.engine.languages import language_of
from hf_tokembed.tokenization.engine.pieces import LibraryPieces
from hf_tokembed.tokenization.engine.spec import LibraryModel, Spec

FORCES_CLEAN_UP = "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output"
_OPTIONAL_SETTINGS = (FORCES_CLEAN_UP, "response_template", "chat_control_tokens", "sanitize_control_tokens")


def check_wrappable(tokenizer: object) -> Any:
    """Refuse a tokenizer whose output does not follow from its `backend_tokenizer` alone."""
    if isinstance(tokenizer, BaseTokenizer):
        refuse_rules(tokenizer, own_rules(tokenizer))
        return tokenizer
    stock = check_fast(tokenizer)
    rules = own_rules(stock)
    if rules and hasattr(stock, "src_lang"):
        rules = own_rules(stock, swaps_language=language_of(spec_from(stock.backend_tokenizer)) is not None)
    ids = list(range(0, stock.vocab_size, stock.vocab_size // 16 + 1))
    if not rules and (
        "decode" in vars(stock.backend_tokenizer)  # where CLIP's class puts its own
        or stock.decode(ids, clean_up_tokenization_spaces=False) != stock.backend_tokenizer.decode(ids, False)
    ):
        rules = ["decode"]
    refuse_rules(stock, rules)
    return stock


def refuse_rules(stock: PreTrainedTokenizerBase, rules: list[str]) -> None:
    if rules:
        raise Unsupported(
            f"{type(stock).__name__} has rules of its own ({', '.join(rules)}), which would be lost. If you can do "
            "without them, use "
            "hf_tokembed.TaggedTokenizer(tokenizer.backend_tokenizer, **tokenizer.special_tokens_map)."
        )


def settings_of(tokenizer: PreTrainedTokenizerBase) -> dict[str, Any]:
    """The constructor's arguments that make one of ours answer as this one does."""
    state = vars(tokenizer)
    names = ("name_or_path", "add_prefix_space", "src_lang", "tgt_lang", *SETTINGS)
    # A stock tokenizer that came from a folder of ours still holds our keys.
    ours = (*OUR_SETTINGS, "tokembed_tags", "tokembed_pad_type")
    settings: dict[str, Any] = {"tokembed_tags": ()}
    settings |= {name: value for name, value in tokenizer.init_kwargs.items() if name in ours}
    settings["tokembed_pad_type"] = tokenizer.pad_token_type_id or settings.get("tokembed_pad_type", 0)
    settings |= {name: getattr(tokenizer, name) for name in names if hasattr(tokenizer, name)}
    settings |= {name: state[name] for name in _OPTIONAL_SETTINGS if state.get(name)}
    for name, token in state[NAMED_TOKENS].items():
        if name in PreTrainedTokenizerBase.SPECIAL_TOKENS_ATTRIBUTES:
            settings[name] = token
        elif token is not None:
            settings.setdefault("model_specific_special_tokens", {})[name] = token
    settings["extra_special_tokens"] = state[EXTRA_TOKENS]
    if isinstance(tokenizer, BaseTokenizer):
        settings["tokembed_tags"] = list(tokenizer.tag_ids)
    return copy.deepcopy(settings)


def check_fast(tokenizer: object) -> Any:
    if not isinstance(tokenizer, PreTrainedTokenizerBase):
        raise TypeError(f"Got a {type(tokenizer).__name__}, not a tokenizer. Load one with hf_tokembed.load_tokenizer.")
    if not isinstance(getattr(tokenizer, "backend_tokenizer", None), tokenizers.Tokenizer):
        raise TypeError(
            f"{type(tokenizer).__name__} gives no offsets, which tags and spans need. "
            "Use a fast tokenizer, one that has a tokenizer.json."
        )
    try:
        summary(tokenizer.backend_tokenizer)
    except Exception as error:  # the library raises nothing narrower
        raise Unsupported(
            f"{type(tokenizer).__name__} has a step that is written in Python, which cannot be copied ({error}). "
            "Call that tokenizer yourself, or give its backend_tokenizer one of the library's own steps."
        ) from None
    return tokenizer


def spec_from(stock: tokenizers.Tokenizer) -> Spec:
    check_not_sampling(stock)
    parts = {name: getattr(stock, name) for name in LibraryModel.STEPS}
    steps = {name: None if part is None else json.loads(part.__getstate__()) for name, part in parts.items()}
    pieces = LibraryPieces.from_json(stock.model.__getstate__())
    added = sorted(stock.get_added_tokens_decoder().items())
    tokens = tuple(from_stock_token(token, False)._replace(id=id) for id, token in added)
    return replace(library_spec(pieces, steps), added=tokens)
