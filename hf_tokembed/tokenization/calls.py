"""The second layer of both tokenizers: encoding, padding and decoding, by transformers' conventions."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from transformers import BatchEncoding

from hf_tokembed import _core
from hf_tokembed.tokenization.alignment import Rows
from hf_tokembed.tokenization.compiled import Compiled
from hf_tokembed.tokenization.decoding import flat_ids
from hf_tokembed.tokenization.inputs import as_batch, read_char_spans
from hf_tokembed.tokenization.options import Plan, Request, make_plan
from hf_tokembed.tokenization.outputs import RowList, as_table, as_tensors, batch_encoding
from hf_tokembed.tokenization.padding import pad
from hf_tokembed.tokenization.vocabulary import VocabularyMethods

_MAX_PLANS = 256


class CallMethods(VocabularyMethods):
    def __call__(  # type: ignore[override]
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
            return self._call_in_full(*texts, Request(*request), char_spans, kwargs)
        return self._call(text, text_pair, request, char_spans)

    def _call_in_full(
        self, text: Any, pair: Any, target: Any, target_pair: Any, request: Request, spans: Any, options: dict[str, Any]
    ) -> BatchEncoding:
        if text is None and target is None:
            raise ValueError("You need to specify either `text` or `text_target`.")
        options = (options.pop("tokenizer_kwargs", None) or {}) | options
        target_length = options.pop("max_target_length", None)
        if not options.get("sanitize_control_tokens"):  # chat templates pass it on every call
            options.pop("sanitize_control_tokens", None)
        request = request.updated(options)
        if target is None:
            return self._call(text, pair, request, spans)
        target_request = request
        if target_length is not None:
            # Stock settles the strategies before it swaps the length.
            padding, truncation, _, _ = self._get_padding_truncation_strategies(
                request.padding, request.truncation, request.max_length, verbose=False
            )
            target_request = request._replace(max_length=target_length, padding=padding, truncation=truncation)
        if text is None:
            return self._call(target, target_pair, target_request, spans)
        result = self._call(text, pair, request, spans)
        result["labels"] = self._call(target, target_pair, target_request, None)["input_ids"]
        return result

    def _call(self, text: Any, text_pair: Any, request: tuple[Any, ...], char_spans: Any) -> BatchEncoding:
        compiled = self._current
        plan = self._plan(compiled, request)
        encoded, batched = self._run(compiled, plan, text, text_pair, char_spans)
        if plan.tensors:
            data = as_tensors(encoded, plan.columns, plan.tensors)
        elif batched or not plan.unwraps:
            data = encoded.lists(plan.columns, RowList)
        else:
            data = encoded.first_row_lists(plan.columns)
            if "length" in data:
                data["length"] = [data["length"]]
        return batch_encoding(data, Rows(self, compiled, encoded), 1 + encoded.is_pair(0))

    def _plan(self, compiled: Compiled, request: tuple[Any, ...]) -> Plan:
        # Every attribute that a plan reads is in its key, so no change to the tokenizer can leave a stale one.
        state = self.__dict__
        key = (
            request, state["model_max_length"], state["padding_side"], state["truncation_side"], state["on_bad_tags"],
            state["split_special_tokens"], state["_special_tokens_map"]["pad_token"], state["_pad_token_type_id"],
            *state["model_input_names"],
        )  # fmt: skip
        try:
            return compiled.plans[key]
        except (KeyError, TypeError):
            pass
        plan = make_plan(self, Request(*request))
        if len(compiled.plans) >= _MAX_PLANS:
            compiled.plans.clear()
        compiled.plans[key] = plan
        return plan

    def _run(self, compiled: Compiled, plan: Plan, text: Any, pair: Any, spans: Any) -> tuple[_core.Encoded, bool]:
        if pair is None and not plan.words and ((batched := type(text) is list) or type(text) is str):
            text = text if batched else (text,)
        else:
            text, pair, batched = as_batch(text, pair, plan.words)
        if spans is not None:
            spans = read_char_spans(spans, batched, plan.words, compiled.spec.tags)
        encoded = compiled.engine.encode(text, pair, plan.options, plan.words, spans)
        if encoded.longest > plan.warn_above:
            self._eventual_warn_about_too_long_sequence(range(encoded.longest), None, True)  # type: ignore[arg-type]
        return encoded, batched

    def encode_arrow(self, text: Any, text_pair: Any = None, **options: Any) -> pa.Table:
        """Encode to an Arrow table with the column types that `datasets` gives stock's output.

        It takes the options of a call, but for `return_tensors` and the targets. No Python object is made per row.
        """
        spans = options.pop("char_spans", None)
        compiled = self._current
        plan = self._plan(compiled, Request().updated(options))
        if plan.tensors:
            raise ValueError(f"encode_arrow gives a table, so it cannot honour return_tensors={plan.tensors!r}.")
        return as_table(self._run(compiled, plan, text, text_pair, spans)[0], plan.columns)

    def encode(self, text: Any, text_pair: Any = None, *args: Any, **kwargs: Any) -> Any:
        """The `input_ids` of a call."""
        names = (
            "add_special_tokens",
            "padding",
            "truncation",
            "max_length",
            "stride",
            "padding_side",
            "return_tensors",
        )
        return self(text, text_pair, **dict(zip(names, args, strict=False)), **kwargs).data["input_ids"]

    def _encode_plus(  # type: ignore[override]
        self,
        text: Any,
        text_pair: Any = None,
        padding_strategy: Any = False,
        truncation_strategy: Any = False,
        **kwargs: Any,
    ) -> BatchEncoding:
        return self(text, text_pair, **{"padding": padding_strategy, "truncation": truncation_strategy} | kwargs)

    def tokenize(self, text: Any, pair: Any = None, add_special_tokens: bool = False, **kwargs: Any) -> list[str]:
        return self._encode_plus(text, pair, add_special_tokens=add_special_tokens, **kwargs).tokens()

    def _spans(self, texts: list[str], char_spans: Any = None, on_bad_tags: str | None = None) -> list[list[Any]]:
        """Each text's tags as (start, end, name), in characters of the text as given, in the order that they open."""
        mode = on_bad_tags or self.on_bad_tags
        options = {"add_special_tokens": False, "return_offsets_mapping": True, "verbose": False}
        rows = self(texts, char_spans=char_spans, on_bad_tags="keep" if mode == "repair" else mode, **options)
        openers = {tag.opener: tag for tag in self._spec.tags}
        if char_spans is not None:  # as given: among tag tokens, overlapping spans of one name would swap their ends
            read = read_char_spans(char_spans, True, False, self._spec.tags)
            ordered = (sorted(row, key=lambda span: (span[0], -span[1])) for row in read)
            return [[(start, end, self._spec.tags[tag].name) for start, end, tag in row] for row in ordered]
        found = []
        for text, ids, offsets in zip(texts, rows["input_ids"], rows["offset_mapping"], strict=True):
            spans: list[list[Any]] = []
            waiting: dict[int, list[list[Any]]] = {}
            for id, (start, end) in zip(ids, offsets, strict=True):
                if id in openers:
                    spans.append([end, len(text), openers[id].name])
                    waiting.setdefault(openers[id].closer, []).append(spans[-1])
                elif waiting.get(id):
                    waiting[id].pop()[1] = start
            found.append([tuple(span) for span in spans])
        return found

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

    _decode = decode  # type: ignore[assignment]

    def batch_decode(
        self, sequences: Any, skip_special_tokens: bool = False, clean_up_tokenization_spaces: Any = None, **kwargs: Any
    ) -> list[str]:
        if not isinstance(sequences, int | np.integer) and len(sequences) == 0:
            return []
        texts = self.decode(sequences, skip_special_tokens, clean_up_tokenization_spaces, **kwargs)
        return [texts] if isinstance(texts, str) else texts

    def convert_tokens_to_string(self, tokens: list[str]) -> str:
        return _core.join(list(tokens), self._spec.joining)
