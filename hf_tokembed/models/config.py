"""The configuration that all the models share."""

import copy
import os
from collections.abc import Iterable
from dataclasses import field
from pathlib import Path
from typing import Any, Self

import torch
from huggingface_hub.errors import StrictDataclassError
from transformers import CONFIG_MAPPING, PreTrainedConfig, PreTrainedTokenizerBase

from hf_tokembed import _compat
from hf_tokembed.errors import check_choice
from hf_tokembed.grow import set_vocab_size, text_parts
from hf_tokembed.layers.embedding import SegmentTagEmbedding
from hf_tokembed.models import earlier
from hf_tokembed.models.backbones import check_text_config
from hf_tokembed.models.tags import declaring_tags
from hf_tokembed.saving import (
    FIRST_FORMAT,
    FORMAT_KEY,
    FORMAT_VERSION,
    SHIM_MODULE,
    check_format_version,
    staged_folder,
    write_shim,
)
from hf_tokembed.spans.names import tag_names

AUTO_CLASSES = {
    "AutoModel": "TokEmbedModel",
    "AutoModelForCausalLM": "TokEmbedForCausalLM",
    "AutoModelForMaskedLM": "TokEmbedForMaskedLM",
    "AutoModelForQuestionAnswering": "TokEmbedForQuestionAnswering",
    "AutoModelForSeq2SeqLM": "TokEmbedForSeq2SeqLM",
    "AutoModelForSequenceClassification": "TokEmbedForSequenceClassification",
    "AutoModelForTokenClassification": "TokEmbedForTokenClassification",
}

# Users and Trainer set these on `model.config`, but the backbone reads them from `text_config`.
_SHARED_WITH_PARTS = ("vocab_size", "pad_token_id", "use_cache", "output_hidden_states", _compat.OUTPUT_ATTENTIONS)
_SHARED = (
    *_SHARED_WITH_PARTS,  # In a composite backbone, its text models read these from their own configs.
    *("id2label", "label2id", "problem_type", "tie_word_embeddings"),
    *("bos_token_id", "eos_token_id", "decoder_start_token_id"),
)
# Pipelines, peft and sentence-transformers look for these on `model.config`.
_READ_THROUGH = (
    *("max_position_embeddings", "num_hidden_layers", "num_attention_heads"),
    *("use_cache", "keys_to_ignore_at_inference"),
)


class TokEmbedConfig(PreTrainedConfig):
    """The settings of the embedding layer and of the backbone. `from_backbone` and `for_tokenizer` make one for you.

    You may change `scale`, `use_tags`, `sep_token_id`, `sep_count` and `pad_token_id` on a model's config after the
    model is built, and its layer follows.

    Args:
        text_config: The backbone's own config, or None for the layer alone.
        tag_ids: Each tag's name, with the ids of its opener and its closer.
        use_tags: Whether a tag's vector is added to the tokens inside it. With False, the model sees only tag tokens.
        tag_tokens: The `tag_tokens` of the tokenizer that the model was built with, or None if that is not known.
        pool_tags: The tags whose spans the sequence classifier pools, and reads beside its usual token.
        pool_mode: How the sequence classifier and the span classifier pool a span: "mean", "max", "first" or
            "attention".
        scale: A factor for each token's own embedding. It does not apply to segment vectors or tag vectors.
        max_segments: The number of segment vectors. Later segments share the last one, and 0 switches them off.
        sep_token_id: The id of the separator that stands between two segments.
        sep_count: How many separators it takes to start a new segment.
        segments_from: "separators" if the separators show where each text starts, or "column" if the model must be
            given `segment_ids`. With None, the model refuses to train on segments that the ids do not show.
        pad_token_id: The id that marks padding in a call without `attention_mask`. It marks none if it also occurs in
            texts, as the start token, the end token or one of `special_token_ids`.
    """

    model_type = "tokembed"

    text_config: Any = None
    vocab_size: int | None = None
    embedding_dim: int | None = None
    tag_ids: dict[str, list[int]] = field(default_factory=dict)
    sep_token_id: int | None = None
    sep_count: int = 1
    segments_from: str | None = "separators"
    special_token_ids: list[int] | None = None
    pad_token_id: int | None = None
    bos_token_id: int | None = None
    eos_token_id: int | list[int] | None = None
    tie_word_embeddings: bool | None = None
    scale: float = 1.0
    max_segments: int = 16
    use_tags: bool = True
    tag_tokens: bool | None = None
    pool_tags: list[str] | None = None
    pool_mode: str = "mean"
    # Whether the `pool_tags` head reads the last token or the first. It settles this when it is built.
    pool_last_token: bool | None = None
    # The tokens in the longest batch that a span finder has been trained on. It notes this itself.
    longest_trained_row: int = 0
    # Whether the weights include a BERT-style pooler. Most heads have none, and TokEmbedModel must not invent one.
    add_pooling_layer: bool = True

    def __post_init__(self, **kwargs: Any) -> None:
        version = kwargs.pop(FORMAT_KEY, FORMAT_VERSION)
        check_format_version(version, "config.json")
        kwargs.pop("auto_map", None)
        inner, self.text_config = _own_copy(self.text_config), None
        if inner is not None:
            kwargs = _compat.implementations(inner) | kwargs
            if self.id2label is None and "num_labels" not in kwargs:
                self.id2label, self.label2id = inner.id2label, inner.label2id
        super().__post_init__(**kwargs)
        if inner is not None:
            self.text_config = inner
            _compat.set_implementations(self, kwargs)
            self.is_encoder_decoder = inner.is_encoder_decoder
            if inner.is_encoder_decoder:
                vars(self).setdefault("decoder_start_token_id", None)  # So that it is shared: generation looks here.
            self._share_settings()
            if self.embedding_dim is None:
                self.embedding_dim = _table_width(inner)
        self._upgrade_from(version)
        classes = {"AutoConfig": "TokEmbedConfig", **AUTO_CLASSES}
        self.auto_map = {auto: f"{SHIM_MODULE}.{name}" for auto, name in classes.items()}
        self.check_settings()

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_format_version(state[FORMAT_KEY], "The pickled config")
        vars(self).update(state)
        self._upgrade_from(state[FORMAT_KEY])

    def _upgrade_from(self, version: int) -> None:
        earlier.keep_meaning(self, version)
        self.update({FORMAT_KEY: FORMAT_VERSION})

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "pool_tags" and isinstance(value, str | set | frozenset):
            value = tag_names(value)
        super().__setattr__(name, value)
        # Until `__post_init__` has run, `text_config` is still the caller's object.
        if name in _SHARED and _compat.is_initialized(self) and self.text_config is not None:
            holders = self._holders(name) or [self.text_config]
            for part in holders if name in _SHARED_WITH_PARTS else holders[:1]:
                setattr(part, name, value)

    def __getattr__(self, name: str) -> Any:
        if name in _READ_THROUGH and self.text_config is not None and (holders := self._holders(name)):
            return getattr(holders[0], name)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def _holders(self, name: str) -> list[PreTrainedConfig]:
        """The backbone's configs that have a setting. The one that decides it comes first."""
        parts = [part for part in text_parts(self.text_config) if hasattr(part, name)]
        return parts[::-1] if name in _SHARED_WITH_PARTS else parts

    @property
    def hidden_size(self) -> Any:
        """The width of `last_hidden_state`."""
        if self.text_config is None:
            return self.embedding_dim
        reader = text_parts(self.text_config)[-1]
        return getattr(reader, "word_embed_proj_dim", reader.hidden_size)

    def get_text_config(self, decoder: bool | None = None, encoder: bool | None = None) -> PreTrainedConfig:
        if self.text_config is not None:  # It may be composite, or have two halves that differ in depth.
            return self.text_config.get_text_config(decoder=decoder, encoder=encoder)
        return super().get_text_config(decoder=decoder, encoder=encoder)

    @classmethod
    def for_tokenizer(
        cls,
        tokenizer: PreTrainedTokenizerBase,
        *,
        embedding_dim: int | None = None,
        text_config: PreTrainedConfig | dict[str, Any] | None = None,
        scale: float = 1.0,
        max_segments: int = 16,
        use_tags: bool = True,
        tags: Iterable[str] | None = None,
        **kwargs: Any,
    ) -> Self:
        """Make the config of a new, untrained model that fits `tokenizer`.

        Pass a backbone's config as `text_config`, or pass `embedding_dim` for the layer alone. The vocabulary size and
        the special ids are taken from the tokenizer, after any `tags` have been added to it. All other arguments, such
        as `num_labels` and `pool_tags`, go to the config.
        """
        text_config = _own_copy(text_config)
        if text_config is None and embedding_dim is None:
            raise ValueError(
                "Give embedding_dim= for an embedding layer alone, or text_config= for a model with a backbone."
            )
        with declaring_tags(tokenizer, tags) as needs:
            special_ids = {f"{role}_token_id": getattr(tokenizer, f"{role}_token_id") for role in ("pad", "bos", "eos")}
            if text_config is not None:
                if text_config.is_encoder_decoder:
                    text_config.update(_decoder_settings(text_config, special_ids, needs.rows))
                set_vocab_size(text_config, needs.rows)
                for part in text_parts(text_config):
                    part.update(special_ids)
            settings: dict[str, Any] = {"vocab_size": needs.rows, **special_ids, **needs.settings(kwargs)}
            return cls(
                text_config=text_config,
                embedding_dim=embedding_dim,
                scale=scale,
                max_segments=max_segments,
                use_tags=use_tags,
                **settings,
            )

    @classmethod
    def from_dict(cls, config_dict: dict[str, Any], **kwargs: Any) -> Any:
        source = kwargs.get("name_or_path")
        file = f"{source}/config.json" if source else "config.json"
        if (found := config_dict.get("model_type", cls.model_type)) != cls.model_type:
            raise ValueError(f"{file} describes a {found!r} model. Start from it with from_backbone(name, tokenizer).")
        check_format_version(config_dict.get(FORMAT_KEY, FIRST_FORMAT), file)
        try:
            return super().from_dict(config_dict, **kwargs)
        except (TypeError, ValueError, StrictDataclassError) as error:
            raise ValueError(f"Cannot use {file}: {error}") from error

    def save_pretrained(self, save_directory: str | os.PathLike[str], push_to_hub: bool = False, **kwargs: Any) -> None:
        if push_to_hub:
            kwargs.setdefault("repo_id", Path(save_directory).name)
        with staged_folder(save_directory) as stage:
            super().save_pretrained(str(stage), push_to_hub=push_to_hub, **kwargs)

    def to_json_file(self, json_file_path: str | os.PathLike[str], use_diff: bool = True) -> None:
        """Write the config and, beside it, the module that its `auto_map` names."""
        super().to_json_file(json_file_path, use_diff=use_diff)
        write_shim(Path(json_file_path).parent)

    @classmethod
    def register_for_auto_class(cls, auto_class: Any = "AutoConfig") -> None:
        """Do nothing. `trust_remote_code=True` calls this, after which a save would copy our source files."""

    def _share_settings(self) -> None:
        """Make both configs agree on the shared settings: ours where they were given, else the backbone's."""
        for name in vars(self).keys() & _SHARED:
            values = (getattr(part, name) for part in self._holders(name))
            ours, theirs = getattr(self, name), next((value for value in values if value is not None), None)
            given = ours if "output_" in name else ours is not None  # The output switches default to False.
            if given or theirs is not None:
                setattr(self, name, ours if given else theirs)

    def layer_settings(self) -> dict[str, Any]:
        """The arguments of this config's `SegmentTagEmbedding`, but for `vocab_size`."""
        ends = self.eos_token_id if isinstance(self.eos_token_id, list | tuple) else [self.eos_token_id]
        # Some checkpoints write -1 for none.
        marks_padding = self.pad_token_id not in (-1, self.bos_token_id, *ends, *(self.special_token_ids or ()))
        return {
            "embedding_dim": self.embedding_dim,
            # By id, because saving sorts the names, and the order of a sum shows in its last bits.
            "tag_ids": tuple(sorted(map(tuple, self.tag_ids.values()))) if self.use_tags else (),
            "sep_token_id": self.sep_token_id,
            "sep_count": self.sep_count,
            "pad_token_id": self.pad_token_id if marks_padding else None,
            "scale": self.scale,
            "max_segments": self.max_segments,
        }

    def check_settings(self) -> None:
        if not isinstance(self.tag_ids, dict):
            raise TypeError(f"tag_ids must map each name to its (opener, closer) ids, got {self.tag_ids!r}.")
        check_choice("tag_tokens", self.tag_tokens, (True, False, None))
        check_choice("segments_from", self.segments_from, ("separators", "column", None))
        for name in self.pool_tags or ():
            if name not in self.tag_ids:
                raise ValueError(
                    f"pool_tags names {name!r}, but the tags are {sorted(self.tag_ids)}. Declare it: give "
                    f"from_backbone or for_tokenizer tags=[{name!r}], or a tokenizer after add_tags([{name!r}])."
                )
        if self.text_config is not None and self.embedding_dim != _table_width(self.text_config):
            raise ValueError(
                f"embedding_dim is {self.embedding_dim}, but the backbone's token vectors are "
                f"{_table_width(self.text_config)} wide. Leave embedding_dim out."
            )
        if self.embedding_dim is not None:
            with torch.device("meta"):  # The layer knows what it accepts.
                SegmentTagEmbedding(vocab_size=self.vocab_size, **self.layer_settings())


_compat.declare_sub_config(TokEmbedConfig, "text_config")


def _own_copy(text_config: object) -> PreTrainedConfig | None:
    """A checked copy. Settings are written into it, and the original may belong to a live model."""
    if text_config is None:
        return None
    if isinstance(text_config, dict):
        if (kind := text_config.get("model_type", "")) not in CONFIG_MAPPING:
            raise ValueError(f"text_config has model_type {kind!r}, which this version of transformers does not know.")
        text_config = CONFIG_MAPPING[kind](**copy.deepcopy(text_config))
    if not isinstance(text_config, PreTrainedConfig):
        raise TypeError(f"text_config must be a config such as BertConfig(), or its dict; got {text_config!r:.80}.")
    check_text_config(text_config)
    return copy.deepcopy(text_config)


def _decoder_settings(config: PreTrainedConfig, special_ids: dict[str, Any], rows: int) -> dict[str, Any]:
    """The decoder's ids and size, for another vocabulary. BART starts from the end token, T5 from pad."""
    end, start = special_ids["eos_token_id"], getattr(config, "decoder_start_token_id", None)
    starts_from_end = end is not None and start is not None and start == config.eos_token_id
    optional = {"forced_eos_token_id": end, "decoder_vocab_size": rows}
    return {
        "decoder_start_token_id": end if starts_from_end else special_ids["pad_token_id"],
        **{name: value for name, value in optional.items() if getattr(config, name, None) is not None},
    }


def _table_width(text_config: PreTrainedConfig) -> int:
    # ALBERT, ELECTRA, RemBERT, NeoMME and OPT project narrower token vectors up to the hidden size.
    names = ("embedding_size", "input_embedding_size", "embedding_rank", "word_embed_proj_dim")
    reader = text_parts(text_config)[-1]
    return next((width for name in names if (width := getattr(reader, name, None))), reader.hidden_size)
