"""Reads a folder that stock transformers saved, to the same tokenizer that `AutoTokenizer` would make of it.

Stock's BERT and MPNet classes take only the vocabulary from tokenizer.json and rebuild the rest from their arguments.
Its generic class, and any without a constructor of its own, takes tokenizer.json whole.
"""

from typing import Any

import transformers
from transformers import AddedToken

from hf_tokembed._compat import tokenizer_class, usual_tokenizer_name
from hf_tokembed.tokenization.engine.document import Unsupported
from hf_tokembed.tokenization.engine.library import stock_token
from hf_tokembed.tokenization.engine.spec import Spec, WordPieceModel
from hf_tokembed.tokenization.folders.files import Folder

_NORMALIZER_ARGUMENTS = ("do_lower_case", "strip_accents", "tokenize_chinese_chars")
_MPNET_TOKENS = {"bos_token": "<s>", "eos_token": "</s>", "sep_token": "</s>", "cls_token": "<s>"}
_MPNET_TOKENS |= {"unk_token": "[UNK]", "pad_token": "<pad>", "mask_token": "<mask>"}


def complete_stock_arguments(folder: Folder, kwargs: dict[str, Any]) -> Spec | None:
    """Make `kwargs` the constructor's arguments, and return what the folder's tokenizer.json holds, if it has one."""
    document = folder.document
    if document is None and kwargs.get("vocab") is None:
        raise OSError(f"{folder.name} has no tokenizer.json or vocab.txt. Give the folder that the tokenizer is in.")
    name = _class_name(folder)
    stock: Any = tokenizer_class(name) if name else None
    rebuilt = isinstance(stock, type) and issubclass(stock, transformers.BertTokenizer | transformers.MPNetTokenizer)
    own_code = stock is None and bool(folder.settings.get("auto_map"))
    generic = not own_code and stock in (None, transformers.TokenizersBackend, transformers.PreTrainedTokenizer)
    whole = generic or (rebuilt and "__init__" not in vars(stock))
    spec = document.spec(WordPieceModel, vocabulary_only=not whole) if document else None
    if not rebuilt and not generic:
        raise Unsupported(
            f"{folder.name} is saved for {name}, which has rules of its own. Load it with load_tokenizer or "
            "AutoTokenizer, or pass its tokenizer.json as tokenizer_file= to use that file as it stands."
        )

    if document and spec:
        _take_call_defaults(document.json, kwargs)
        if "added_tokens_decoder" not in folder.settings:
            listed = {token.id: stock_token(token) for token in spec.added}
            kwargs["added_tokens_decoder"] = kwargs.get("added_tokens_decoder", {}) | listed
        kwargs.setdefault(*(("_spec", spec) if whole else ("vocab", spec.pieces)))
    if kwargs.get("never_split") and "never_split" not in folder.given:
        # Any other word would get an id that the checkpoint's model has no row for.
        known = spec.pieces if spec else kwargs["vocab"]
        kwargs["never_split"] = [word for word in kwargs["never_split"] if word in known]
    if rebuilt:
        kwargs.setdefault("model_input_names", stock.model_input_names)
    if rebuilt and issubclass(stock, transformers.MPNetTokenizer):
        for key, default in _MPNET_TOKENS.items():
            token = kwargs.get(key, default)
            kwargs[key] = AddedToken(token, lstrip=key == "mask_token") if isinstance(token, str) else token
        kwargs["_roberta"] = True
    if whole and name and document:
        for key in set(_NORMALIZER_ARGUMENTS) - folder.given:
            kwargs.pop(key, None)
    if generic and name and document:
        kwargs.setdefault("model_input_names", transformers.TokenizersBackend.model_input_names)
        for key in ("unk_token", "sep_token", "pad_token", "cls_token", "mask_token"):
            kwargs.setdefault(key, None)
    if folder.config:
        kwargs.setdefault("tokembed_tags", ())
    kwargs["_of_checkpoint"] = bool(folder.config or name)
    return spec


def _class_name(folder: Folder) -> str | None:
    config = folder.model_config()
    model_type = config.get("model_type", "")
    name = folder.settings.get("tokenizer_class") or config.get("tokenizer_class")
    usual, overruled = usual_tokenizer_name(model_type)  # as it is for ModernBERT
    if not name or (usual and overruled and folder.document):
        name = usual
    return name if name in (None, "PreTrainedTokenizerFast") else str(name).removesuffix("Fast")


def _take_call_defaults(document: dict[str, Any], kwargs: dict[str, Any]) -> None:
    """Stock keeps the sides, and the pad token, of the last call before the save."""
    for part, argument in (("truncation", "truncation_side"), ("padding", "padding_side")):
        if isinstance(document.get(part), dict):
            kwargs.setdefault(argument, str(document[part].get("direction", "Right")).lower())
    if isinstance(document.get("padding"), dict) and "pad_token" in document["padding"]:
        kwargs.setdefault("pad_token", document["padding"]["pad_token"])
