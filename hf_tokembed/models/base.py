"""What every model class shares: the layer, a stock backbone, and the calls that keep the two in step."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn
from transformers import AutoModel, PreTrainedModel, PreTrainedTokenizerBase, initialization
from transformers.modeling_outputs import BaseModelOutput

from hf_tokembed import _compat
from hf_tokembed.grow import ReadsTags, grow_for_tags, resize, table_size, tags_disagree, vocabulary_size
from hf_tokembed.layers import marks
from hf_tokembed.layers.embedding import SegmentTagEmbedding
from hf_tokembed.layers.pooling import SpanPooler
from hf_tokembed.models import backbones, columns, folders, loading, lookup
from hf_tokembed.models.config import TokEmbedConfig
from hf_tokembed.models.recipe_files import carry_recipe, remove_stale_recipe, save_recipe
from hf_tokembed.models.tags import Needs, check_folders_tags, declaring_tags
from hf_tokembed.saving import staged_folder


class TokEmbedPreTrainedModel(PreTrainedModel, ReadsTags):
    """The base of our model classes, which put the layer `embedding` in front of transformers' model `backbone`.

    Every class uses the same weight names for the same parts, so a folder that one class saved loads into any other.
    `base_model` is a `TokEmbedModel` on the same weights. A `TokEmbedModel` may be the layer alone, and its `backbone`
    is then None.

    `inputs_embeds` replaces the layer's whole output, so no segment vector or tag vector is added to it.
    `token_type_ids` reach only a backbone that has type vectors, and those are added as well as the segment vectors. A
    call with `position_ids` and no `attention_mask` may pack several texts into a row. Segments and tags then start
    afresh with each text.
    """

    config: TokEmbedConfig
    backbone: Any
    _stock_class: ClassVar[Any] = AutoModel
    _has_head: ClassVar[bool] = False
    _label_columns: ClassVar[tuple[str, ...]] = ("labels",)
    _body_name = ""

    # The backbone makes its own checks, and refuses what it lacks.
    supports_gradient_checkpointing = True
    _supports_sdpa = _supports_flash_attn = _supports_flex_attn = _supports_attention_backend = True
    # Most stock heads take `num_items_in_batch` and ignore it. This has Trainer average accumulated steps itself.
    accepts_loss_kwargs = False
    # The backbone declares the ties, but peft looks for them only under a model that has such a dict itself.
    _tied_weights_keys = {}  # noqa: RUF012

    def __init__(self, config: TokEmbedConfig, *, _stock: PreTrainedModel | None = None) -> None:
        super().__init__(config)
        config.check_settings()
        if _stock is None and config.text_config is not None:
            auto_class = self.auto_class_for(config.pool_tags)
            self.check_backbone(config.text_config, auto_class)
            builder = backbones.builder(auto_class, config.text_config)
            _stock = builder.from_config(config.text_config, dtype=torch.get_default_dtype())
        if _stock is None and self._has_head:
            raise ValueError(
                f"{type(self).__name__} needs a backbone. Use from_backbone(name, tokenizer), or give "
                "TokEmbedConfig.for_tokenizer a text_config."
            )
        if config.vocab_size is None or config.embedding_dim is None:
            raise ValueError("The config needs vocab_size and embedding_dim. Use TokEmbedConfig.for_tokenizer.")
        own_rows = config.vocab_size if _stock is None else None  # A backbone owns the token table.
        self.embedding = SegmentTagEmbedding(vocab_size=own_rows, **config.layer_settings())
        if self.embedding.segment_embeddings is not None:
            self.embedding.segment_embeddings.padding_idx = 0  # It gets no gradient, so plain text needs no layer.
        self.backbone = None
        if _stock is not None:
            base = backbones.find_base(_stock)
            # A head of our own reads the hidden states.
            if base is _stock and (self._has_head or not config.add_pooling_layer):
                backbones.drop_pooler(base)
            config.add_pooling_layer = backbones.has_pooler(base)
            self._attach(_stock)
            lookup.add_hook(backbones.reader(_stock).get_input_embeddings())
        self._build_head()
        self.post_init()

    @classmethod
    def from_backbone(
        cls,
        name: str | os.PathLike[str],
        tokenizer: PreTrainedTokenizerBase,
        *,
        tags: Iterable[str] | None = None,
        **kwargs: Any,
    ) -> Self:
        """Load a pretrained checkpoint, with its trained head, and put the embedding layer in front of it.

        On text without tags, the model gives the checkpoint's own output. It comes in eval mode, with the checkpoint's
        generation settings. A checkpoint that already has the layer keeps it, along with its tags.

        A new tag's embeddings are drawn at random, from the distribution of the table's other rows. They depend only on
        the checkpoint and the tag's name, so the same call always gives the same ones. This also happens if the tag
        lands on a spare row of a padded table, but a tag that the checkpoint was trained with keeps its rows. If the
        rows do not show which of the two is the case, the checkpoint's tokenizer files decide. Without those files, the
        rows are kept and a warning says so.

        If the table must grow and `device_map` offloads it, it stays in main memory until the model is saved and loaded
        again.

        Args:
            name: A name on the Hub, or a folder. The model's code must be part of transformers.
            tokenizer: The checkpoint's tokenizer, from `load_tokenizer`. If that function refuses it, as it does
                Marian's and ByT5's, pass transformers' own. Such a tokenizer matches only `<X>` and `</X>` exactly as
                written, takes no spans, and does not check that tags are closed.
            tags: Names of tags to add to the tokenizer. A set is sorted first. If loading fails, the tokenizer is left
                unchanged.
            **kwargs: `scale`, `max_segments`, `use_tags`, `tag_tokens`, `pool_tags`, `pool_mode`, `sep_token_id` and
                `sep_count` go to `TokEmbedConfig`, which describes them. The separator defaults to what the tokenizer
                puts between the texts of a pair. All other arguments go to the checkpoint's `from_pretrained`.
        """
        return loading.from_backbone(cls, name, tokenizer, tags, kwargs)

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any) -> Any:
        folder = Path(pretrained_model_name_or_path or os.devnull, kwargs.get("subfolder") or "")
        with folders.naming_damage(folder):
            loaded = super().from_pretrained(pretrained_model_name_or_path, *args, **kwargs)
        model = loaded[0] if isinstance(loaded, tuple) else loaded
        check_folders_tags(folder, model.config.tag_ids)
        carry_recipe(model, pretrained_model_name_or_path, kwargs)
        return loaded

    def save_pretrained(self, save_directory: str | os.PathLike[str], *args: Any, **kwargs: Any) -> None:
        """Save as transformers does, but replace the folder's files only once all the new ones are on disk."""
        self.follow_config()
        # Many families rename their keys on the way to a file, each head in its own way, and no other could read them.
        kwargs.setdefault("save_original_format", False)
        folder = Path(save_directory)
        is_main = kwargs.get("is_main_process", True) and not _is_later_rank()
        if kwargs.get("distributed_checkpoint"):  # Every rank writes into the one folder.
            if is_main:
                save_recipe(self, folder)
                remove_stale_recipe(self, folder)
            return super().save_pretrained(save_directory, *args, **kwargs)
        if kwargs.get("push_to_hub"):
            kwargs.setdefault("repo_id", folder.name)
        with staged_folder(folder) as stage:
            if is_main:
                save_recipe(self, stage)
            super().save_pretrained(stage, *args, **kwargs)
            written = {path.name for path in stage.iterdir()}
        folders.remove_stale_shards(folder, written)
        if is_main:
            remove_stale_recipe(self, folder)

    @classmethod
    def register_for_auto_class(cls, auto_class: Any = "AutoModel") -> None:
        """Do nothing. `trust_remote_code=True` calls this, after which a save would copy our source files."""

    @classmethod
    def is_custom_code(cls) -> bool:
        """For custom code, loading skips a module whose own tensors are all loaded, though it may fill a child's."""
        return False

    def get_correct_experts_implementation(self, requested_experts: Any) -> Any:
        return requested_experts  # The backbone makes the choice, and refuses what it lacks.

    def get_submodule(self, target: str) -> nn.Module:
        # peft asks for this when it sets up prompt learning, which then feeds the model bare token vectors or a cache.
        if target == "embeddings.word_embeddings" and self._adds_anything():
            raise ValueError(
                "peft's prompt tuning, P-tuning and prefix tuning bypass this model's tags and segments. Use LoRA, or "
                "build the model with use_tags=False and max_segments=0."
            )
        return super().get_submodule(target)

    def _adds_anything(self) -> bool:
        segments = self.embedding.segment_embeddings
        has_segments = segments is not None and (segments.weight.is_meta or bool(segments.weight.any()))
        return bool(self.embedding.tag_ids) or self.embedding.scale != 1 or has_segments

    def get_input_embeddings(self) -> Any:
        return self.embedding.token_embeddings if self.backbone is None else self._stock.get_input_embeddings()

    def set_input_embeddings(self, value: Any) -> None:
        if self.backbone is None:
            self.embedding.token_embeddings = value
        else:
            self._stock.set_input_embeddings(value)

    def get_output_embeddings(self) -> Any:
        return None if self.backbone is None else self._stock.get_output_embeddings()

    def set_output_embeddings(self, new_embeddings: Any) -> None:
        if self.get_output_embeddings() is None:
            raise ValueError(f"{type(self).__name__} has no output table to replace. Use a language-model head.")
        self._stock.set_output_embeddings(new_embeddings)

    def resize_token_embeddings(
        self, new_num_tokens: int | None = None, pad_to_multiple_of: int | None = None, mean_resizing: bool = True
    ) -> nn.Embedding:
        """Resize every tensor that has an entry for each token. To add a tag, use the tokenizer's `add_tags`.

        New rows are drawn at random, from the distribution of the old ones. With `mean_resizing=False`, they are
        initialised like those of a new model.
        """
        old_size = vocabulary_size(self)
        size = old_size if new_num_tokens is None else new_num_tokens
        if pad_to_multiple_of:
            size += -size % pad_to_multiple_of
        needed = {f"the tag {name!r}": max(pair) for name, pair in self.config.tag_ids.items()}
        needed |= {"the separator": self.config.sep_token_id or 0, "the pad token": self.config.pad_token_id or 0}
        role = max(needed, key=needed.__getitem__)
        if size <= needed[role]:
            raise ValueError(f"Resizing to {size} tokens would drop {role}. Keep at least {needed[role] + 1}.")
        resize(self, size, {})
        if not mean_resizing:
            spread = getattr(self.config.get_text_config(), "initializer_range", 0.02)
            for table in filter(None, (self.get_input_embeddings(), self.get_output_embeddings())):
                table.weight.data[old_size:].normal_(std=spread)
        return self.get_input_embeddings()

    def adopt_tags(self, tokenizer: PreTrainedTokenizerBase) -> None:
        """`add_tags(model=)` calls this."""
        with declaring_tags(tokenizer, ()) as needs:
            self.meet_needs(needs)

    def meet_needs(self, needs: Needs, **hub_options: Any) -> None:
        """Take on a tokenizer's tags and a new separator, with rows for their ids."""
        config = self.config
        if any(needs.tag_ids.get(name) != list(pair) for name, pair in config.tag_ids.items()):
            raise ValueError(tags_disagree(config.tag_ids, needs.tag_ids))
        # A separator that the model has a row for was left out on purpose.
        has_new_separator = config.sep_token_id is None and (needs.boundary.id or 0) >= table_size(self)
        grow_for_tags(self, needs.rows, needs.tag_ids, **hub_options)
        if config.tag_tokens is None or not config.tag_ids:
            config.tag_tokens = needs.tag_tokens
        config.tag_ids = needs.tag_ids
        if has_new_separator:
            config.sep_token_id, config.sep_count = needs.boundary.id, needs.boundary.width
        self.follow_config()

    def follow_config(self) -> None:
        """Give the layer the settings changed on the config, or the model would change when saved and loaded."""
        for name, value in self.config.layer_settings().items():
            if getattr(self.embedding, name) == value:
                continue
            if name in ("embedding_dim", "max_segments"):
                raise ValueError(
                    f"config.{name} became {value} after the weights were built for {getattr(self.embedding, name)}. "
                    "Set it back, or give it when you build the model."
                )
            self.config.check_settings()
            setattr(self.embedding, name, value)

    @classmethod
    def auto_class_for(cls, pool_tags: list[str] | None) -> Any:
        """The Auto class that builds this class's backbone."""
        return cls._stock_class

    @classmethod
    def check_task(cls, text_config: Any, auto_class: Any) -> None:
        """What can be told from a checkpoint's config, before arguments such as `is_decoder` have changed it."""
        backbones.check_task(text_config, auto_class, cls._has_head)

    @classmethod
    def check_backbone(cls, text_config: Any, auto_class: Any) -> None:
        cls.check_task(text_config, auto_class)

    def _attach(self, stock: PreTrainedModel) -> None:
        base: Any = stock.base_model
        if base is stock:
            self.backbone = backbones.Headless(base)
        else:
            backbones.use_family_prefix(stock)
            self.backbone = stock
        _compat.follow_implementation(self, stock)
        self._reads_token_types = backbones.reads_token_types(base)
        if self.auto_class_for(self.config.pool_tags) is AutoModel:
            self._body_name = backbones.body_name(stock)

    def _build_head(self) -> None:
        """Add what the class needs besides the layer and the backbone."""

    def _init_weights(self, module: nn.Module) -> None:
        if module is self.embedding.segment_embeddings:
            initialization.zeros_(module.weight)
        elif isinstance(module, SpanPooler) and module.query is not None:
            initialization.zeros_(module.query)
        else:
            super()._init_weights(module)

    @property
    def _stock(self) -> Any:
        return backbones.stock_in(self.backbone)

    def _part_for(self, inputs: dict[str, Any]) -> PreTrainedModel:
        """The backbone, or the part of it below a head that this class has no use for."""
        if not self._body_name:
            return self._stock
        body = self._stock.get_submodule(self._body_name)
        columns.check_taken(inputs, self._stock, body)
        return body

    def _run(
        self,
        input_ids: Tensor | None,
        attention_mask: Any,
        token_type_ids: Tensor | None,
        position_ids: Tensor | None,
        inputs_embeds: Tensor | None,
        segment_ids: Tensor | None,
        tag_spans: Tensor | None,
        _counts: marks.Counts | None = None,
        **others: Any,
    ) -> Any:
        """The stock model's output, with the layer's in place of its token vectors. `others` include the labels."""
        self.follow_config()
        if self._has_head:
            columns.check_labels(self, others, self._label_columns)
        has_labels = any(others.get(name) is not None for name in columns.LABELS if name != "target_spans")
        if self.auto_class_for(self.config.pool_tags) is AutoModel:  # No stock head is there to read them.
            others = {name: value for name, value in others.items() if name not in columns.LABELS}
        inputs = {"attention_mask": attention_mask, "position_ids": position_ids, "inputs_embeds": inputs_embeds}
        inputs |= _compat.with_cache_as(_compat.CACHE, others) | {"return_dict": True}
        # Beside an image, Gemma 3's and PaliGemma's token types mark its place, and not a second text.
        if self.backbone is not None and (self._reads_token_types or others.get("pixel_values") is not None):
            inputs["token_type_ids"] = token_type_ids
        inputs = {name: value for name, value in inputs.items() if value is not None}
        if "encoder_outputs" in inputs:  # The layer has run, in `get_encoder()`.
            return self._part_for(inputs)(input_ids=input_ids, **inputs)
        if (input_ids is None) == (inputs_embeds is None):
            raise ValueError("Give exactly one of input_ids and inputs_embeds.")
        if input_ids is None:
            if segment_ids is not None or tag_spans is not None:
                raise ValueError(
                    "segment_ids and tag_spans need input_ids, since nothing is added to inputs_embeds. Give "
                    "input_ids, or leave them out."
                )
            return self._as_output(inputs_embeds, inputs) if self.backbone is None else self._part_for(inputs)(**inputs)

        if _counts is None:
            trains = torch.is_grad_enabled() and (self.training or has_labels)
            _counts = self._count_call(input_ids, segment_ids, tag_spans, inputs, trains)
        if self.backbone is None:
            return self._as_output(self.embedding(input_ids, counts=_counts), inputs)
        return lookup.run_with_layer(self._part_for(inputs), self.embedding, _counts, input_ids, inputs)

    def _as_output(self, vectors: Any, inputs: dict[str, Any]) -> BaseModelOutput:
        wants_all = inputs.get("output_hidden_states", self.config.output_hidden_states)
        return BaseModelOutput(last_hidden_state=vectors, hidden_states=(vectors,) if wants_all else None)

    def _count_call(
        self,
        input_ids: Tensor,
        segment_ids: Tensor | None,
        tag_spans: Tensor | None,
        inputs: dict[str, Any],
        trains: bool,
    ) -> marks.Counts:
        """The counts for a call of `forward`, once its columns are known to be enough."""
        marks.check_integers("input_ids", input_ids, ("batch", "length"))
        cache = None if self.config.is_encoder_decoder else inputs.get(_compat.CACHE)
        cached = cache is not None and cache.get_seq_length()
        mask = columns.padding_mask(inputs.get("attention_mask"), input_ids.shape[1] if cached else None)
        starts = None
        if cached:  # After a cache, tag_spans carry the open tags in either mode.
            self._check_history_given(segment_ids, tag_spans)
        else:
            columns.check_arrived(self.config, segment_ids, tag_spans)
            # As in transformers, positions without a mask mean that a row may hold several texts.
            if "attention_mask" not in inputs and "position_ids" in inputs and inputs["position_ids"].dim() == 2:
                starts = marks.text_starts(inputs["position_ids"])
        counts = self._count(input_ids, mask, segment_ids, tag_spans, starts)
        if trains and segment_ids is not None:
            columns.check_learnable(self.config, self.embedding, input_ids, mask, segment_ids)
        return counts

    def _count(
        self,
        input_ids: Tensor,
        mask: Tensor | None,
        segment_ids: Tensor | None,
        tag_spans: Tensor | None,
        starts: Tensor | None = None,
    ) -> marks.Counts:
        spans = tag_spans if self.config.use_tags else None
        rows = getattr(self.get_input_embeddings(), "num_embeddings", None)
        return self.embedding.count(input_ids, mask, segment_ids, spans, rows, starts)

    def _needs_history(self, segment_ids: Tensor | None = None, tag_spans: Tensor | None = None) -> bool:
        """With a cache, the ids of the new tokens do not tell which tags are open or which segment this is."""
        layer = self.embedding
        has_segments = layer.sep_token_id is not None or self.config.segments_from == "column"
        needs_segments = has_segments and layer.max_segments > 1
        return (bool(layer.tag_ids) and tag_spans is None) or (needs_segments and segment_ids is None)

    def _check_history_given(self, segment_ids: Tensor | None, tag_spans: Tensor | None) -> None:
        if self._needs_history(segment_ids, tag_spans):
            raise ValueError(
                "The cache holds tokens whose ids were not given, so their open tags and segment would be lost. "
                "Call generate() with all the input_ids and without prefill_chunk_size, or give forward() "
                "tag_spans and segment_ids for the new tokens. Prefix tuning needs use_tags=False and max_segments=0."
            )


def _is_later_rank() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized() and torch.distributed.get_rank() > 0
