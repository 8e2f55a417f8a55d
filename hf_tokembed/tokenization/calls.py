"""The second layer of both tokenizers: encoding, padding and decoding, by transformers' conventions."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from transformers import BatchEncoding, PreTrainedTokenizerBase

from hf_tokembed import _core
from hf_tokembed.tokenization.decoding import flat_ids
from hf_tokembed.tokenization.encoding import call, call_in_full, run
from hf_tokembed.tokenization.inputs import read_char_spans
from hf_tokembed.tokenization.options import Request
from hf_tokembed.tokenization.outputs import as_table
from hf_tokembed.tokenization.padding import pad
from hf_tokembed.tokenization.tags import written_spans
from hf_tokembed.tokenization.vocabulary import VocabularyMethods

_ENCODE_ORDER = (
    "add_special_tokens",
    "padding",
    "truncation",
    "max_length",
    "stride",
    "padding_side",
    "return_tensors",
)
# The private hook that transformers' own version of each method calls, and ours skips.
_HOOKS = {"__call__": "_encode_plus", "encode": "_encode_plus", "pad": "_pad", "decode": "_decode"}


class CallMethods(VocabularyMethods):
    def __init_subclass__(cls, **kwargs: Any) -> None:
        """A subclass that overrides a hook gets the slower method that calls it."""
        super().__init_subclass__(**kwargs)
        for method, hook in _HOOKS.items():
            ours = getattr(cls, method) is getattr(CallMethods, method)
            if ours and getattr(cls, hook) is not getattr(CallMethods, hook):
                setattr(cls, method, getattr(PreTrainedTokenizerBase, method))

    def __call__(
        self,
        text: Any = None,
        text_pair: Any = None,
        text_target: Any = None,
        text_pair_target: Any = None,
        add_special_tokens: bool = True,
        padding: Any = False,
        truncation: Any = None,
        max_length: int | None = None,
        stride: int = 0,
        is_split_into_words: bool = False,
        pad_to_multiple_of: int | None = None,
        padding_side: str | None = None,
        return_tensors: Any = None,
        return_token_type_ids: bool | None = None,
        return_attention_mask: bool | None = None,
        return_overflowing_tokens: bool = False,
        return_special_tokens_mask: bool = False,
        return_offsets_mapping: bool = False,
        return_length: bool = False,
        verbose: bool = True,
        *,
        split_special_tokens: bool | None = None,
        offset_unit: str = "char",
        on_bad_tags: str | None = None,
        tag_tokens: bool = True,
        char_spans: Any = None,
        **kwargs: Any,
    ) -> BatchEncoding:
        """Encode a text, a pair or a batch. The arguments are transformers', and four more:

        offset_unit: "char", or "byte" for offsets into the UTF-8 form.
        on_bad_tags: "error", "repair" or "keep", for a stray closer or an opener never closed.
        tag_tokens: False leaves tags out of `input_ids` and lists them in a `tag_spans` column.
        char_spans: (start, end, label) spans, a list per text in a batch, that tag the first text in place of markup.
        """
        # A plain tuple in the order of Request, which would take a microsecond to build.
        request = (
            add_special_tokens, padding, truncation, max_length, stride, is_split_into_words, pad_to_multiple_of,
            padding_side, return_tensors, return_token_type_ids, return_attention_mask, return_overflowing_tokens,
            return_special_tokens_mask, return_offsets_mapping, return_length, verbose, split_special_tokens,
            offset_unit, on_bad_tags, tag_tokens,
        )  # fmt: skip
        if kwargs or text_target is not None or text is None:
            texts = (text, text_pair, text_target, text_pair_target)
            return call_in_full(self, texts, Request(*request), char_spans, kwargs)
        return call(self, text, text_pair, request, char_spans)

    def encode_arrow(self, text: Any, text_pair: Any = None, **options: Any) -> pa.Table:
        """Encode to an Arrow table with the column types that `datasets` gives stock's output.

        It takes the options of a call, but for `return_tensors` and the targets. No Python object is made per row.
        """
        spans = options.pop("char_spans", None)
        _, plan, encoded, _ = run(self, text, text_pair, Request().updated(options), spans)
        if plan.tensors:
            raise ValueError(f"encode_arrow gives a table, so it cannot honour return_tensors={plan.tensors!r}.")
        return as_table(encoded, plan.columns)

    def encode(self, text: Any, text_pair: Any = None, *args: Any, **kwargs: Any) -> Any:
        """The `input_ids` of a call."""
        positional = dict(zip(_ENCODE_ORDER[: len(args)], args, strict=True)) if args else {}
        # As in stock, a subclass's `__call__` has no part in this, and so may call it.
        return CallMethods.__call__(self, text, text_pair, **positional, **kwargs).data["input_ids"]

    def _encode_plus(  # type: ignore[override]
        self,
        text: Any,
        text_pair: Any = None,
        padding_strategy: Any = False,
        truncation_strategy: Any = False,
        **kwargs: Any,
    ) -> BatchEncoding:
        options = {"padding": padding_strategy, "truncation": truncation_strategy} | kwargs
        return CallMethods.__call__(self, text, text_pair, **options)

    def tokenize(self, text: Any, pair: Any = None, add_special_tokens: bool = False, **kwargs: Any) -> list[str]:
        return self._encode_plus(text=text, text_pair=pair, add_special_tokens=add_special_tokens, **kwargs).tokens()

    def _spans(self, texts: list[str], char_spans: Any = None, on_bad_tags: str | None = None) -> list[list[Any]]:
        """Each text's tags as (start, end, name), in characters of the text as given, in the order that they open."""
        mode = on_bad_tags or self.on_bad_tags
        # Encoding also checks the spans and the markup.
        request = Request(False, return_offsets_mapping=True, verbose=False, on_bad_tags=mode.replace("repair", "keep"))
        rows, tags = call(self, texts, None, request, char_spans), self._spec.tags
        if char_spans is None:
            return [
                written_spans(*row, tags) for row in zip(texts, rows["input_ids"], rows["offset_mapping"], strict=True)
            ]
        # As given: among tag tokens, overlapping spans of one name would swap their ends.
        ordered = (sorted(row, key=lambda s: (s[0], -s[1])) for row in read_char_spans(char_spans, True, False, tags))
        return [[(start, end, tags[tag].name) for start, end, tag in row] for row in ordered]

    def pad(
        self,
        encoded_inputs: Any,
        padding: Any = True,
        max_length: int | None = None,
        pad_to_multiple_of: int | None = None,
        padding_side: str | None = None,
        return_attention_mask: bool | None = None,
        return_tensors: Any = None,
        verbose: bool = True,
    ) -> BatchEncoding:
        """Pad as stock does, and also `offset_mapping`, `tag_spans` and any column with one value per token."""
        options: dict[str, Any] = {
            "padding": padding,
            "max_length": max_length,
            "pad_to_multiple_of": pad_to_multiple_of,
            "padding_side": padding_side,
            "return_attention_mask": return_attention_mask,
            "return_tensors": return_tensors,
            "verbose": verbose,
        }
        columns = encoded_inputs
        if isinstance(columns, list | tuple) and columns and isinstance(columns[0], Mapping):
            columns = {name: [row[name] for row in encoded_inputs] for name in encoded_inputs[0]}
        ids = columns.get(self.model_input_names[0]) if isinstance(columns, Mapping) else None
        masks = columns.get("attention_mask") if ids is not None else None
        # Stock's errors, its empty batch and its stacking of square masks need nothing from us.
        if ids is None or len(ids) == 0 or (isinstance(masks, list) and masks and getattr(masks[0], "ndim", 0) > 1):
            return super().pad(columns or {}, **options)
        return pad(self, columns, **options)

    def decode(
        self,
        token_ids: Any,
        skip_special_tokens: bool = False,
        clean_up_tokenization_spaces: bool | None = None,
        *,
        skip_tags: bool = False,
        stop_at_eos: bool = False,
        **kwargs: Any,
    ) -> Any:
        """The text of some ids, or a list of texts for a batch.

        Tags stay, even with `skip_special_tokens`, unless `skip_tags`. `stop_at_eos` ends a text at its first EOS.
        """
        for name in kwargs.keys() - {"use_source_tokenizer"}:  # a tokenizer with one vocabulary honours that one
            raise TypeError(f"{name}={kwargs[name]!r:.60} is not an option of decode. Remove or correct it.")
        if stop_at_eos and self.eos_token is None:
            raise ValueError("stop_at_eos=True needs an eos_token, and this tokenizer has none. Set one first.")
        starts, ids, batched = flat_ids(token_ids)
        stop_id = self.eos_token_id if stop_at_eos else None
        texts = self._current.decoder.decode(starts, ids, bool(skip_special_tokens), bool(skip_tags), stop_id)
        if self.clean_up_tokenization_spaces if clean_up_tokenization_spaces is None else clean_up_tokenization_spaces:
            texts = [self.clean_up_tokenization(text) for text in texts]
        return texts if batched else texts[0]

    _decode = decode

    def batch_decode(
        self, sequences: Any, skip_special_tokens: bool = False, clean_up_tokenization_spaces: Any = None, **kwargs: Any
    ) -> list[str]:
        if not isinstance(sequences, int | np.integer) and len(sequences) == 0:
            return []
        kwargs["clean_up_tokenization_spaces"] = clean_up_tokenization_spaces
        texts = self.decode(token_ids=sequences, skip_special_tokens=skip_special_tokens, **kwargs)
        return [texts] if isinstance(texts, str) else texts

    def convert_tokens_to_string(self, tokens: list[str]) -> str:
        return _core.join(list(tokens), self._spec.joining)
