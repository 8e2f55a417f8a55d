"""One token per code point."""

import copy
import json
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from hf_tokembed.errors import check_choice
from hf_tokembed.inputs import iter_texts, without_surrogates
from hf_tokembed.loaded import is_tensor
from hf_tokembed.saving import FORMAT_KEY
from hf_tokembed.tokenization.base import SETTINGS
from hf_tokembed.tokenization.calls.options import check_count
from hf_tokembed.tokenization.classes.tokenizer import Tokenizer
from hf_tokembed.tokenization.engine.spec import CharacterModel, Joining, Spec, Template
from hf_tokembed.tokenization.folders.files import Folder, prefixed
from hf_tokembed.tokenization.vocabularies import vocab_checks
from hf_tokembed.tokenization.vocabularies.training import without_markup
from hf_tokembed.vocab import Vocab

_LEADING_TOKENS = {"pad_token": "<PAD>", "bos_token": "<BOS>", "eos_token": "<EOS>"}


class CharacterTokenizer(Tokenizer):
    """A tokenizer with a token for each character. You usually get one from `train`.

    It changes nothing in a text, so a text of known characters decodes back exactly.

    Args:
        on_unknown: What to do about a character that is not in the vocabulary. "error" raises an error that names it,
            "unk" gives `unk_token`, and "random" gives some known character.
        seed: With "random", the same seed always gives the same replacement.
        pad_token, bos_token, eos_token: By default these are `<PAD>`, `<BOS>` and `<EOS>`. None leaves one out.
        unk_token, sep_token, mask_token: Further special tokens. A special token that is a single character has one id
            for both of its uses.
        add_bos_token, add_eos_token: Whether each row starts with `bos_token` and ends with `eos_token`. By default it
            has only the first. If you change one of those tokens or `sep_token` later, set these two attributes again.
        on_bad_tags, tag_tokens, return_segment_ids: The defaults for those arguments of a call.
    """

    vocab_files_names = {"tokenizer_file": "tokenizer.json"}  # noqa: RUF012
    model_input_names = ["input_ids", "attention_mask"]  # noqa: RUF012

    def __init__(
        self,
        vocab: Mapping[str, int] | Iterable[str] | None = None,
        *,
        pad_token: Any = "<PAD>",
        bos_token: Any = "<BOS>",
        eos_token: Any = "<EOS>",
        add_bos_token: bool = True,
        add_eos_token: bool = False,
        on_unknown: str = "error",
        seed: int = 0,
        **kwargs: Any,
    ) -> None:
        spec = kwargs.pop("_spec", None) or Spec(Vocab(() if vocab is None else vocab), CharacterModel(), Joining(""))
        if not spec.pieces:
            raise ValueError("There is no vocabulary. Give vocab=, or use CharacterTokenizer.train.")
        kwargs |= {"pad_token": pad_token, "bos_token": bos_token, "eos_token": eos_token, "seed": seed}
        kwargs |= {"add_bos_token": add_bos_token, "add_eos_token": add_eos_token, "on_unknown": on_unknown}
        as_saved = kwargs.pop("_as_saved", False)
        super().__init__(spec, **kwargs)
        self.seed = seed
        self.on_unknown = on_unknown
        if as_saved:  # a special token that was renamed later changed no row before the save, so it must not now
            self._spec = replace(self._spec, model=replace(self._model, unknown=spec.model.unknown))
        else:
            self._spec = replace(self._spec, template=self._frame(add_bos_token, add_eos_token))
        if vocab is not None:
            vocab_checks.check_single_characters(self._spec)

    @classmethod
    def train(cls, texts: Any, **kwargs: Any) -> Self:
        """Make a tokenizer from the characters of a string, an iterable or a column. Other arguments go to the class.

        The ids go first to the padding, start and end tokens, then to the characters in the order of their code points,
        and last to any other special tokens.
        """
        cls._check_settings(kwargs)
        seen: set[str] = set()
        for text in iter_texts(texts):
            seen.update(text)
        if not seen:
            raise ValueError("The training texts hold no characters. If they came from a generator, it may be used up.")
        leading = [str(token) for name, default in _LEADING_TOKENS.items() if (token := kwargs.get(name, default))]
        characters = sorted(without_surrogates("".join(seen)))
        return cls(list(dict.fromkeys([*leading, *characters])), **kwargs)

    def train_new_from_iterator(  # type: ignore[override]
        self, text_iterator: Any, vocab_size: int | None = None, length: int | None = None
    ) -> Self:
        """A tokenizer with this one's settings and tags, and every character of the texts, whatever `vocab_size` is."""
        own = ("add_bos_token", "add_eos_token", "on_unknown", "seed", *SETTINGS, *self.SPECIAL_TOKENS_ATTRIBUTES)
        settings = {name: getattr(self, name) for name in (*own, "extra_special_tokens")}
        trained = self.train(without_markup(self, text_iterator), **copy.deepcopy(settings))
        trained.add_tags(self.tag_ids)
        return trained

    @property
    def _model(self) -> CharacterModel:
        model = self._spec.model
        assert isinstance(model, CharacterModel)
        return model

    @property
    def seed(self) -> int:
        return self._model.seed

    @seed.setter
    def seed(self, value: int) -> None:
        self._spec = replace(self._spec, model=replace(self._model, seed=check_count("seed", value)))

    @property
    def on_unknown(self) -> str:
        return self._model.on_unknown

    @on_unknown.setter
    def on_unknown(self, value: str) -> None:
        unknown = self.unk_token if check_choice("on_unknown", value, ("error", "unk", "random")) == "unk" else None
        if value == "unk" and (unknown is None or self._spec.id_of(unknown) is None):
            raise ValueError('on_unknown="unk" needs an unknown token in the vocabulary. Pass unk_token="<UNK>" too.')
        self._spec = replace(self._spec, model=replace(self._model, on_unknown=value, unknown=unknown))

    def _frame(self, begin: bool, end: bool) -> Template:
        slot = self._spec.slot
        ends = slot(self.bos_token) if begin else None, slot(self.eos_token) if end else None
        return Template.framed(*ends, separator=slot(self.sep_token))

    def create_target(self, ids: Any) -> Any:
        """What a model should predict after each of `ids`: the same ids without the first, followed by `eos_token`.

        It takes a list, an array or a tensor, of one row or of a batch. In a row that is padded on the right, the end
        token follows the last real id. transformers' language models shift their labels themselves, so give those
        `labels=input_ids` instead.
        """
        if self.eos_token is None:
            raise ValueError("create_target ends with EOS, and this tokenizer has no eos_token. Set one first.")
        if isinstance(ids, str | Mapping):
            raise TypeError(f'create_target got a {type(ids).__name__}. Give ids, such as tok(text)["input_ids"].')
        if is_tensor(ids):
            return ids.new_tensor(self.create_target(ids.tolist())).reshape(ids.shape)
        if isinstance(ids, np.ndarray):
            return np.array(self.create_target(ids.tolist()), ids.dtype).reshape(ids.shape)
        if len(ids) and isinstance(ids[0], Iterable):
            return [self.create_target(row) for row in ids]
        end, pad = len(ids), self.pad_token_id
        while end and ids[end - 1] == pad:
            end -= 1
        return [*ids[1:end], self.eos_token_id, *ids[end:]] if end else list(ids)

    @classmethod
    def _arguments_for(cls, folder: Folder, kwargs: dict[str, Any]) -> dict[str, Any]:
        if FORMAT_KEY not in folder.settings:
            raise OSError(f"{folder.name} holds no saved CharacterTokenizer. Give the folder that one was saved to.")
        spec = folder.own_spec(CharacterModel)
        if folder.document:
            vocab_checks.warn_if_json_differs(Path(folder.document.source).with_name("vocab.json"), spec.pieces)
        single = spec.template.single
        ends = {"add_bos_token": bool(single[0].token), "add_eos_token": bool(single[-1].token)}
        changed = any(name.endswith("_token") or name == "on_unknown" for name in folder.given)
        return ends | kwargs | {"_spec": spec, "_as_saved": not changed}

    def save_vocabulary(self, save_directory: str, filename_prefix: str | None = None) -> tuple[str]:
        """Write vocab.json, since a line cannot hold every character."""
        path = prefixed(save_directory, filename_prefix, "vocab.json")
        path.write_bytes(json.dumps(dict(self._spec.pieces.items()), ensure_ascii=False).encode() + b"\n")
        return (str(path),)
