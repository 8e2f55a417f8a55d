"""WordPiece, with exactly the output of `AutoTokenizer`."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from hf_tokembed._compat import NAMED_TOKENS
from hf_tokembed.saving import FORMAT_KEY
from hf_tokembed.tokenization.base import SETTINGS
from hf_tokembed.tokenization.classes.tokenizer import Tokenizer
from hf_tokembed.tokenization.engine.backend import from_stock_token, library_tokenizer
from hf_tokembed.tokenization.engine.document import Document
from hf_tokembed.tokenization.engine.spec import Added, Joining, Slot, Spec, Template, WordPieceModel
from hf_tokembed.tokenization.folders.files import Folder, prefixed
from hf_tokembed.tokenization.folders.stock_folders import complete_stock_arguments
from hf_tokembed.tokenization.vocabularies import vocab_checks
from hf_tokembed.tokenization.vocabularies.training import train_pieces, without_markup
from hf_tokembed.vocab import Vocab

_UNSET: Any = ...
_BERT_TOKENS = {
    "pad_token": "[PAD]",
    "unk_token": "[UNK]",
    "cls_token": "[CLS]",
    "sep_token": "[SEP]",
    "mask_token": "[MASK]",
}
_TRAINER_OPTIONS = ("limit_alphabet", "initial_alphabet", "show_progress")
_SWITCHES = {"do_lower_case": "lower_case", "tokenize_chinese_chars": "pad_chinese", "strip_accents": "strip_accents"}


def _switch(argument: str) -> Any:
    def get(self: "WordPieceTokenizer") -> bool | None:
        return getattr(self._model, _SWITCHES[argument])

    def set(self: "WordPieceTokenizer", value: bool | None) -> None:
        self._spec = replace(self._spec, model=_switched(self._model, {argument: value}))

    return property(get, set)


class WordPieceTokenizer(Tokenizer):
    """A tokenizer like BERT's. You usually get one from `load_tokenizer` or from `train`.

    To build one yourself, give one of `vocab`, `vocab_file` and `tokenizer_file`. Any setting that you leave out is
    taken from the tokenizer.json if there is one, and otherwise is that of bert-base-uncased. It takes the arguments of
    any transformers tokenizer, and those below.

    Args:
        vocab: A mapping from tokens to ids, a list of tokens, or a path.
        never_split: Words to keep as one token each. A word gets a new id if it has none. In a checkpoint's own list,
            only the words that are in its vocabulary count.
        on_bad_tags, tag_tokens, return_segment_ids: The defaults for those arguments of a call.
    """

    vocab_files_names = {"vocab_file": "vocab.txt", "tokenizer_file": "tokenizer.json"}  # noqa: RUF012
    model_input_names = ["input_ids", "token_type_ids", "attention_mask"]  # noqa: RUF012

    do_lower_case = _switch("do_lower_case")
    tokenize_chinese_chars = _switch("tokenize_chinese_chars")
    strip_accents = _switch("strip_accents")

    def __init__(
        self,
        vocab: Mapping[str, int] | Iterable[str] | str | os.PathLike[str] | None = None,
        *,
        vocab_file: str | os.PathLike[str] | None = None,
        tokenizer_file: str | os.PathLike[str] | None = None,
        do_lower_case: bool = _UNSET,
        tokenize_chinese_chars: bool = _UNSET,
        strip_accents: bool | None = _UNSET,
        unk_token: Any = _UNSET,
        sep_token: Any = _UNSET,
        pad_token: Any = _UNSET,
        cls_token: Any = _UNSET,
        mask_token: Any = _UNSET,
        never_split: Iterable[str] | None = None,
        **kwargs: Any,
    ) -> None:
        whole = _whole_spec(tokenizer_file, kwargs)
        spec = whole or Spec(
            _read_pieces(vocab_file if vocab is None else vocab), WordPieceModel(), Joining(" ", "##", True)
        )
        if not any(spec.pieces):
            raise ValueError("The vocabulary is empty. Give one with tokens in it, or use WordPieceTokenizer.train.")
        switches = _given(
            do_lower_case=do_lower_case, tokenize_chinese_chars=tokenize_chinese_chars, strip_accents=strip_accents
        )
        given = _given(
            unk_token=unk_token, sep_token=sep_token, pad_token=pad_token, cls_token=cls_token, mask_token=mask_token
        )
        tokens = (_tokens_in(whole) if whole else _BERT_TOKENS) | given
        model = _switched(spec.model, switches)
        if not whole:
            model = replace(model, unknown=str(tokens["unk_token"]))
        elif not any(slot.type for slot in whole.template.pair):
            kwargs.setdefault("model_input_names", ["input_ids", "attention_mask"])

        roberta, of_checkpoint = kwargs.pop("_roberta", False), kwargs.pop("_of_checkpoint", False)
        frame = self._frame_in(kwargs)
        kwargs |= tokens | {argument: getattr(model, field) for argument, field in _SWITCHES.items()}
        super().__init__(replace(spec, model=model), **kwargs)
        # Kept for callers that read it back. WordPiece drops spaces, so it changes no token.
        self.add_prefix_space = kwargs.get("add_prefix_space", False)

        words = [never_split] if isinstance(never_split, str) else sorted(never_split or ())
        self.init_kwargs["never_split"] = words or None
        spec, _ = self._spec.with_tokens(_unsplit(word) for word in words if word not in self._spec.added_ids)
        first, separator = spec.slot(self.cls_token), spec.slot(self.sep_token)
        if roberta and first and separator:
            spec = replace(spec, template=Template.roberta(first, separator, True, False))
        elif not whole:
            spec = replace(spec, template=Template.bert(first, separator))
        if not whole:
            listed = {str(token) for token in (kwargs.get("added_tokens_decoder") or {}).values()}
            assumed = {role: token for role, token in tokens.items() if role not in given and token not in listed}
            unset = {name: field for name, field in _SWITCHES.items() if name not in switches}
            vocab_checks.check_word_pieces(spec, assumed, unset, of_checkpoint)
        _check_ids(spec)
        self._spec = spec
        self._reframe(frame if whole else {})  # as in stock, BERT's own template is never replaced
        if "tokembed_tags" not in kwargs:  # no tokenizer_config.json was read
            vocab_checks.warn_of_lost_tags(spec)

    @property
    def never_split(self) -> list[str] | None:
        return self.init_kwargs["never_split"]

    @classmethod
    def from_json(cls, contents: Mapping[str, Any] | str | bytes, **kwargs: Any) -> Self:
        """Load the contents of a tokenizer.json: parsed, as a string, or as bytes."""
        return cls(_spec=Document(contents).spec(WordPieceModel), **kwargs)

    @classmethod
    def _arguments_for(cls, folder: Folder, kwargs: dict[str, Any]) -> dict[str, Any]:
        file = kwargs.pop("vocab_file", None)
        if FORMAT_KEY in folder.settings:
            spec: Spec | None = folder.own_spec(WordPieceModel)
            kwargs["_spec"] = spec
        else:
            if file and not folder.document and kwargs.get("vocab") is None:  # here, transformers hides no OSError
                kwargs["vocab"] = _read_pieces(file)
            spec = complete_stock_arguments(folder, kwargs)
        if spec and str(file).endswith(".txt") and os.path.isfile(file):
            vocab_checks.warn_if_lines_differ(file, _lines(spec.pieces), spec)
        return kwargs

    def save_vocabulary(self, save_directory: str, filename_prefix: str | None = None) -> tuple[str]:
        """Write vocab.txt."""
        path = prefixed(save_directory, filename_prefix, "vocab.txt")
        path.write_bytes("\n".join([*_lines(self._spec.pieces), ""]).encode())
        return (str(path),)

    @classmethod
    def train(cls, texts: Any, *, vocab_size: int, min_frequency: int = 0, **kwargs: Any) -> Self:
        """Learn a vocabulary from texts. The same texts always give the same vocabulary.

        The ids go first to the special tokens, then to the characters, then to their `##` forms, and last to the longer
        tokens. The `tokenizers` library does the learning. It is given the characters in a fixed order, since it would
        otherwise break ties differently on each run.

        Args:
            texts: A string, a column, or an iterable of texts or of batches of texts.
            vocab_size: The number of tokens to aim for. Every character gets a token, and you are warned if the
                characters alone need more than this.
            min_frequency: Two tokens are joined into a longer one only if they meet at least this often.
            kwargs: The trainer's `limit_alphabet`, `initial_alphabet` and `show_progress`, or arguments of the class.
        """
        options = {name: kwargs.pop(name) for name in _TRAINER_OPTIONS if name in kwargs}
        cls._check_settings(kwargs)
        specials = [str(token) for name, default in _BERT_TOKENS.items() if (token := kwargs.get(name, default))]
        start = cls(list(dict.fromkeys(specials)), **kwargs)
        return start.train_new_from_iterator(texts, vocab_size, min_frequency=min_frequency, **options)

    def train_new_from_iterator(
        self,
        text_iterator: Any,
        vocab_size: int,
        length: int | None = None,
        new_special_tokens: Iterable[Any] | None = None,
        special_tokens_map: Mapping[str, str] | None = None,
        **kwargs: Any,
    ) -> Self:
        """A tokenizer with this one's settings and tags, and a vocabulary learned from the texts without their tags."""
        old, model = self._spec, self._model

        def renamed(token: str) -> str:
            return (special_tokens_map or {}).get(token, token)

        extra = [*map(renamed, self.extra_special_tokens), *(new_special_tokens or ())]
        kept = (t for t in old.added if t.special or t.content in (self.never_split or ()))
        added = [token._replace(content=renamed(token.content)) for token in kept]
        added += [from_stock_token(token, True) for token in new_special_tokens or ()]
        needed = (renamed(model.unknown), *(renamed(slot.token) for slot in old.template.pair if slot.token))
        specials = list(dict.fromkeys([*(token.content for token in added), *needed]))
        stock = library_tokenizer(old)
        texts = without_markup(self, text_iterator) if old.tags else text_iterator
        pieces = train_pieces(
            stock, texts, vocab_size=vocab_size, special_tokens=specials, prefix=model.prefix, **kwargs
        )

        def moved(slots: tuple[Slot, ...]) -> tuple[Slot, ...]:
            return tuple(
                s._replace(token=renamed(s.token), id=pieces[renamed(s.token)]) if s.token else s for s in slots
            )

        template = replace(old.template, single=moved(old.template.single), pair=moved(old.template.pair))
        spec, _ = Spec(pieces, replace(model, unknown=needed[0]), old.joining, template).with_tokens(added)
        settings = {name: getattr(self, name, value) for name, value in self.init_kwargs.items()}
        settings |= {name: token and renamed(str(token)) for name, token in vars(self)[NAMED_TOKENS].items()}
        settings |= {name: getattr(self, name) for name in SETTINGS} | {"extra_special_tokens": extra}
        settings |= {"tokembed_tags": list(self.tag_ids), "tokembed_pad_type": self.pad_token_type_id}
        return type(self)(_spec=spec, **settings)

    @property
    def _model(self) -> WordPieceModel:
        model = self._spec.model
        assert isinstance(model, WordPieceModel)
        return model


def _whole_spec(tokenizer_file: str | os.PathLike[str] | None, kwargs: dict[str, Any]) -> Spec | None:
    """The pipeline that the constructor was given, if it got more than a vocabulary. It is taken out of `kwargs`."""
    spec, stock = kwargs.pop("_spec", None), kwargs.pop("tokenizer_object", None)
    if stock is not None:
        return Document(stock.to_str(), "tokenizer_object").spec(WordPieceModel)
    return spec if tokenizer_file is None else Document.from_file(tokenizer_file).spec(WordPieceModel)


def _check_ids(spec: Spec) -> None:
    if spec.id_of(unknown := str(spec.model.unknown)) is None:
        raise ValueError(f"The unknown token {unknown!r} is not in the vocabulary. Name it with unk_token=.")
    for slot in spec.template.pair:
        if slot.is_second is None and slot.id >= spec.size:
            raise ValueError(
                f"The post_processor gives {slot.token!r} the id {slot.id}, which is outside the vocabulary. Restore "
                "the file."
            )


def _given(**arguments: Any) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if value is not _UNSET}


def _switched(model: Any, switches: dict[str, Any]) -> WordPieceModel:
    for name, value in switches.items():
        if value not in (True, False) and (name, value) != ("strip_accents", None):
            raise TypeError(f"{name}={value!r:.60} is not valid. Give True or False.")
    model = replace(
        model, **{_SWITCHES[name]: value if value is None else bool(value) for name, value in switches.items()}
    )
    return replace(model, lowers_first=model.lowers_first and model.lower_case)


def _read_pieces(vocab: Any) -> Vocab:
    if vocab is None:
        raise ValueError("There is no vocabulary. Give vocab=, vocab_file= or tokenizer_file=, or use from_pretrained.")
    if not isinstance(vocab, str | os.PathLike):
        return Vocab(vocab)
    # A vocab.txt is a token per line whatever its tokens look like. Other files say what they are by their contents.
    return Vocab.from_file(vocab, format="lines" if Path(vocab).name == "vocab.txt" else None)


def _lines(pieces: Vocab) -> list[str]:
    """An id whose token is missing, or cannot be a line, gets a stand-in that never matches."""
    tokens = pieces if len(pieces) == pieces.size else map(pieces.token, range(pieces.size))
    return [t if t and t == t.rstrip() and "\n" not in t else f"[no token {id}]" for id, t in enumerate(tokens)]


def _tokens_in(spec: Spec) -> dict[str, Any]:
    """The special tokens of a tokenizer.json, which does not name them but for the unknown one."""
    single = spec.template.single
    found = {
        "unk_token": spec.model.unknown,
        "cls_token": single[0].token or None,
        "sep_token": single[-1].token or None,
    }
    for role in ("pad", "mask"):
        found[f"{role}_token"] = next(
            (t for t in (f"[{role.upper()}]", f"<{role}>") if spec.id_of(t) is not None), None
        )
    return found


def _unsplit(word: str) -> Added:
    # A word that starts or ends like any other must not be cut out of a longer one.
    return Added(word, single_word=word[:1].isalnum() or word[-1:].isalnum())
