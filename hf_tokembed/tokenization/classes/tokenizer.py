"""What the three classes share: tags, calls, padding and decoding."""

import inspect
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from transformers import BatchEncoding, PreTrainedTokenizerBase

from hf_tokembed import _core
from hf_tokembed.tokenization.base import SETTINGS
from hf_tokembed.tokenization.calls.call import call, call_in_full, encode_table
from hf_tokembed.tokenization.calls.decoding import flat_ids
from hf_tokembed.tokenization.calls.options import CALL_SIGNATURE, PLANNED, Options
from hf_tokembed.tokenization.calls.padding import pad
from hf_tokembed.tokenization.engine.tags import with_tags
from hf_tokembed.tokenization.folders.saved import SavedTokenizer

# The private hook that transformers' own version of each method calls, and ours skips.
_HOOKS = {
    "__call__": "_encode_plus",
    "encode": "_encode_plus",
    "pad": "_pad",
    "decode": "_decode",
    "convert_tokens_to_ids": "_convert_token_to_id_with_added_voc",
}
_APPLYING = inspect.signature(PreTrainedTokenizerBase.apply_chat_template)


class Tokenizer(SavedTokenizer):
    """Its bases have the tokens and ids, and loading and saving."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        """A subclass that overrides a hook gets the slower method that calls it."""
        super().__init_subclass__(**kwargs)
        for hook in ("_tokenize", "prepare_for_tokenization"):
            if getattr(cls, hook) is not getattr(Tokenizer, hook):
                raise TypeError(
                    f"{cls.__name__} overrides {hook}, which a fast tokenizer never calls. To change a text before it "
                    "is split, override _encode_plus."
                )
        for method, hook in _HOOKS.items():
            ours = getattr(cls, method) is getattr(Tokenizer, method)
            if ours and getattr(cls, hook) is not getattr(Tokenizer, hook):
                setattr(cls, method, getattr(PreTrainedTokenizerBase, method))

    @classmethod
    def _check_settings(cls, kwargs: dict[str, Any]) -> None:
        """The constructor must take any key of a tokenizer_config.json, so it cannot catch a wrong name itself."""
        own = (name for kind in cls.__mro__ for name in inspect.signature(kind.__init__).parameters)  # type: ignore[misc]
        for name in sorted(kwargs.keys() - {*own, *SETTINGS, "additional_special_tokens", "extra_special_tokens"}):
            if not name.endswith("_token"):
                remedy = "Name them extra_special_tokens=." if name == "special_tokens" else "Remove or correct it."
                raise TypeError(f"{name}={kwargs[name]!r:.60} is not an argument of {cls.__name__}.train. {remedy}")

    def add_tags(self, names: str | Iterable[str], model: Any = None) -> int:
        """Declare a tag for each name, and return how many of the names were new.

        For the name "PER", `<PER>` and `</PER>` become tokens that mark a span. If the vocabulary has those tokens
        already, their ids are reused. If you pass a `model`, its table of token embeddings grows to hold the new
        tokens, and a TokEmbed model starts to use the tags.
        """
        before = self._spec
        spec = with_tags(before, names)
        for token in self.special_tokens_map.values():
            if spec.id_of(token) in spec.tag_token_ids:
                raise ValueError(f"{token} is one of the tokenizer's special tokens. Rename the tag.")
        self._spec = spec
        try:
            if model is not None:
                from hf_tokembed.grow import adopt_tags  # which loads torch

                adopt_tags(model, self)
        except BaseException:
            self._spec = before
            raise
        return len(spec.tags) - len(before.tags)

    def __call__(self, text: Any = None, text_pair: Any = None, *more: Any, **options: Any) -> BatchEncoding:
        """Tokenize a text, a pair of texts or a batch. It takes all of transformers' arguments, and those below.

        A span is `(start, end, label)`, and covers `text[start:end]`. In a row of several texts, a fourth item gives
        the number of its text. Give a list of spans for one row, and a list of such lists for a batch.

        Args:
            offset_unit: "char" counts offsets in characters, and "byte" in the bytes of UTF-8.
            segments: Any number of texts for one row, in place of `text` and `text_pair`. The result has `segment_ids`.
            cut_segment: The number of the only segment that may be truncated, where -1 is the last. It turns
                truncation on.
            return_segment_ids: Whether to add `segment_ids`, which has the number of each token's segment. In a chat it
                has each token's role. The default is the tokenizer's attribute of this name.
            char_spans: Spans that the model sees as tags. The first text is then not searched for written tags, and
                nor is the second text of a pair if a span lies in it.
            tag_tokens: Whether a tag becomes two tokens. If False, the tags are left out of `input_ids` and listed in
                `tag_spans`. The default is the tokenizer's attribute. Either way, a tag that is written inside a
                special token, as in `[SE<X>P]`, breaks that token up.
            on_bad_tags: What to do about a tag that is never closed, or was never opened: "error", "repair" or "keep".
                The default is the tokenizer's attribute.
            label_spans: The entities that a token classifier must find. The result has `labels`.
            word_labels: A label for each word of the first text, with `is_split_into_words=True`. The result has
                `labels`.
            label2id: The id of each label's name, such as `{"O": 0, "B-PER": 1, "I-PER": 2}`.
            label_all_tokens: Whether to label every token of a word. By default only the first is labelled, even if it
                holds just the space before the word, and the others get -100.
            on_overlap: "longest" keeps the longest of any `label_spans` that overlap. By default they are an error.
            target_spans: Spans for a span classifier or a span finder. The result has their positions in tokens as
                `target_spans`, and with `label2id` their classes as `span_labels`.
            answer_spans: The answers to a question, as `(start, end)` in the last text or as SQuAD's `answers`. The
                result has the first answer's `start_positions` and `end_positions`. In a row that does not hold the
                answer, both point at the classification token.
            messages: A chat or a batch of chats, in place of `text`. The tokenizer's chat template writes them out.
            tools: The tools that the chats may call, as one list for all or a list for each chat.
            add_generation_prompt: Whether to end a chat by opening a turn for the assistant.
            chat_template_kwargs: Any other arguments for the chat template, such as `enable_thinking`.
            train_on: "assistant" adds `labels` for all that the assistant writes, and "last" for only its last turn.

        In `tag_spans` and `target_spans`, a span whose start is -1 is padding. A row without any span has one of those,
        so that Arrow can tell the column's type.
        """
        if more:
            options = CALL_SIGNATURE.bind(self, text, text_pair, *more, **options).arguments
            options |= options.pop("kwargs", {})
            del options["self"], options["text"], options["text_pair"]
        if text is None or (options and not options.keys() <= PLANNED):
            return call_in_full(self, text, text_pair, options)
        return call(self, text, text_pair, options)

    vars(__call__)["__signature__"] = CALL_SIGNATURE

    def apply_chat_template(self, conversation: Any, *more: Any, **named: Any) -> Any:
        """transformers' method, with two additions.

        `return_assistant_tokens_mask=True` works with templates that have no `{% generation %}` marks. Where the mask
        cannot be exact, it raises an error. With `return_segment_ids=True`, as an argument or as the tokenizer's
        setting, the result also has each token's role.
        """
        if more:
            named = _APPLYING.bind(self, None, *more, **named).arguments
            named |= named.pop("kwargs", {})
            del named["self"], named["conversation"]
        from hf_tokembed.tokenization.chats.applying import apply_with_spans  # which loads jinja2

        result = apply_with_spans(self, conversation, dict(named))
        return super().apply_chat_template(conversation, **named) if result is None else result

    vars(apply_chat_template)["__signature__"] = _APPLYING

    def encode_arrow(self, text: Any = None, text_pair: Any = None, **options: Any) -> pa.Table:
        """Tokenize into a `pyarrow.Table`, which is faster than a call because it builds no Python lists.

        The columns have the types that `Dataset.map` would give them. It takes the options of a call, except for
        `return_tensors`, `text_target` and `text_pair_target`.
        """
        Options.of(options)  # which refuses the arguments that only jobs may give
        return encode_table(self, text, text_pair, **options)

    def encode(
        self,
        text: Any,
        text_pair: Any = None,
        add_special_tokens: bool = True,
        padding: Any = False,
        truncation: Any = None,
        max_length: int | None = None,
        stride: int = 0,
        padding_side: str | None = None,
        return_tensors: Any = None,
        **kwargs: Any,
    ) -> Any:
        """The `input_ids` of a call."""
        # As in stock, a subclass's `__call__` has no part in this, and so may call it.
        options = {
            "add_special_tokens": add_special_tokens, "padding": padding, "truncation": truncation,
            "max_length": max_length, "stride": stride, "padding_side": padding_side, "return_tensors": return_tensors,
            "return_token_type_ids": False, "return_attention_mask": False,
        }  # fmt: skip
        if kwargs or text is None:
            return Tokenizer.__call__(self, text, text_pair, **options | kwargs).data["input_ids"]
        return call(self, text, text_pair, options).data["input_ids"]

    def _encode_plus(  # type: ignore[override]
        self,
        text: Any,
        text_pair: Any = None,
        padding_strategy: Any = False,
        truncation_strategy: Any = False,
        **kwargs: Any,
    ) -> BatchEncoding:
        options = {"padding": padding_strategy, "truncation": truncation_strategy} | kwargs
        return Tokenizer.__call__(self, text, text_pair, **options)

    def tokenize(self, text: Any, pair: Any = None, add_special_tokens: bool = False, **kwargs: Any) -> list[str]:
        return self._encode_plus(text=text, text_pair=pair, add_special_tokens=add_special_tokens, **kwargs).tokens()

    def _cleans_up(self) -> bool:
        """Whether `clean_up_tokenization_spaces` is heeded. Stock ignores it for BPE."""
        return True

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
        """Pad as transformers does, and also pad labels, offsets, spans and any column with a value for each token."""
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
        return pad(self, columns, Options(**options))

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

        Tags stay in the text even with `skip_special_tokens=True`, and `skip_tags=True` removes them. With
        `stop_at_eos=True`, each text ends at its first `eos_token`.
        """
        # As in transformers' fast tokenizers, which have one vocabulary and leave spaces to their decoder.
        for name in kwargs.keys() - {"use_source_tokenizer", "spaces_between_special_tokens"}:
            raise TypeError(f"{name}={kwargs[name]!r:.60} is not an option of decode. Remove or correct it.")
        if stop_at_eos and self.eos_token is None:
            raise ValueError("stop_at_eos=True needs an eos_token, and this tokenizer has none. Set one first.")
        starts, ids, batched = flat_ids(token_ids)
        stop_id = self.eos_token_id if stop_at_eos else None
        texts = self._compiled.current.decoder.decode(starts, ids, bool(skip_special_tokens), bool(skip_tags), stop_id)
        cleans = (
            self.clean_up_tokenization_spaces if clean_up_tokenization_spaces is None else clean_up_tokenization_spaces
        )
        if cleans and self._cleans_up():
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
