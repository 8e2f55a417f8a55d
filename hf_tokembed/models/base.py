"""What every model class shares: the layer, a stock backbone, and the calls that keep the two in step."""

import os
import re
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn
from transformers import AutoConfig, AutoModel, PreTrainedModel, PreTrainedTokenizerBase, initialization

from hf_tokembed import _compat
from hf_tokembed.grow import grow_for_tags, resize, table_size
from hf_tokembed.layers import marks
from hf_tokembed.layers.embedding import SegmentTagEmbedding
from hf_tokembed.layers.pooling import SpanPooler
from hf_tokembed.models import backbones
from hf_tokembed.models.config import TokEmbedConfig
from hf_tokembed.models.tags import (
    declaring_tags,
    tags_disagree,
    tags_of,
    warn_of_another_vocabulary,
    warn_of_other_tags,
)
from hf_tokembed.saving import staged_folder
from hf_tokembed.tokenization.tokenizer import Tokenizer

_OUR_SETTINGS = ("scale", "max_segments", "use_tags", "pool_tags", "pool_mode", "sep_token_id")
_HUB_OPTIONS = ("cache_dir", "force_download", "local_files_only", "proxies", "revision", "subfolder", "token")


class TokEmbedPreTrainedModel(PreTrainedModel):
    """`embedding` in front of `backbone`, which is a stock task model, a stock base model in `Headless`, or None.

    Every class has the same weight keys for the same parts, so a folder saved by one loads into any other.
    """

    config: TokEmbedConfig
    backbone: Any
    _stock_class: ClassVar[Any] = AutoModel
    _warned: frozenset[str] = frozenset()

    # The backbone makes its own checks, and refuses what it lacks.
    supports_gradient_checkpointing = True
    _supports_sdpa = _supports_flash_attn = _supports_flex_attn = _supports_attention_backend = True
    # Most stock heads take `num_items_in_batch` and ignore it. This has Trainer average accumulated steps itself.
    accepts_loss_kwargs = False
    # The backbone declares the ties, but peft looks for them only under a model that has such a dict itself.
    _tied_weights_keys = {}  # noqa: RUF012

    def __init__(self, config: TokEmbedConfig, *, _stock: PreTrainedModel | None = None) -> None:
        super().__init__(config)
        config._check()
        if _stock is None and config.text_config is not None:
            auto_class = self._auto_class_for(config.pool_tags)
            self._check_backbone(config.text_config, auto_class)
            _stock = auto_class.from_config(config.text_config, dtype=torch.get_default_dtype())
        if _stock is None and self._stock_class is not AutoModel:
            raise ValueError(
                f"{type(self).__name__} needs a backbone. Use from_backbone(name, tokenizer), or give "
                "TokEmbedConfig.for_tokenizer a text_config."
            )
        if config.vocab_size is None or config.embedding_dim is None:
            raise ValueError("The config needs vocab_size and embedding_dim. Use TokEmbedConfig.for_tokenizer.")
        own_rows = config.vocab_size if _stock is None else None  # A backbone owns the token table.
        self.embedding = SegmentTagEmbedding(vocab_size=own_rows, **config._layer_settings())
        self.backbone = None
        if _stock is not None:
            base: Any = _stock.base_model
            pooler_unused = self._stock_class is not AutoModel  # A head of our own reads the hidden states.
            if base is _stock and (pooler_unused or not config.add_pooling_layer):
                backbones.drop_pooler(base)
            config.add_pooling_layer = backbones.has_pooler(base)
            self._attach(_stock)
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
        """Put the layer in front of a pretrained checkpoint, trained head included. Untagged text gives its output.

        `tags` are added to `tokenizer`, which may be a stock one. `scale`, `max_segments`, `use_tags`, `pool_tags`,
        `pool_mode` and `sep_token_id` go to the config, and other arguments to the checkpoint's `from_pretrained`.
        """
        if not isinstance(name, str | os.PathLike):
            raise TypeError(f"from_backbone takes a hub name or a folder, got a {type(name).__name__}.")
        settings = {key: kwargs.pop(key) for key in _OUR_SETTINGS if key in kwargs}
        auto_class = cls._auto_class_for(settings.get("pool_tags"))
        hub_options = {key: kwargs[key] for key in _HUB_OPTIONS if key in kwargs}
        text_config = kwargs.get("config") or AutoConfig.from_pretrained(name, trust_remote_code=False, **hub_options)
        backbones.check_text_config(text_config)
        backbones.check_task(text_config, auto_class)
        with declaring_tags(tokenizer, tags) as needs:
            stock = auto_class.from_pretrained(name, **kwargs)
            cls._check_backbone(stock.config, auto_class)
            backbones.check_same_from_vectors(stock.base_model)
            warn_of_another_vocabulary(tokenizer.vocab_size, needs, stock.config.vocab_size, name)

            settings = {"sep_token_id": tokenizer.sep_token_id, "tag_tokens": needs.tag_tokens} | settings
            grow_for_tags(stock, needs.rows, needs.tag_ids.values())
            config = TokEmbedConfig(text_config=stock.config, tag_ids=needs.tag_ids, dtype=stock.dtype, **settings)
            config.text_config = stock.config
            if tokenizer.pad_token_id is not None:
                config.pad_token_id = tokenizer.pad_token_id
            _compat.mark_initialized(stock)
            model = cls(config, _stock=stock)
        for module in model.children():
            if module is not model.backbone:
                module.to(stock.get_input_embeddings().weight.device, stock.dtype)
        if model.can_generate():
            model.generation_config = stock.generation_config
        return model.eval()

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any) -> Any:
        folder = Path(pretrained_model_name_or_path or os.devnull, kwargs.get("subfolder") or "")
        try:
            loaded = super().from_pretrained(pretrained_model_name_or_path, *args, **kwargs)
        except SafetensorError as error:
            file = next(filter(_is_damaged, sorted(folder.glob("*.safetensors"))), folder)
            raise OSError(f"Cannot read the weights in {str(file)!r}: {error}. Restore the file.") from error
        warn_of_other_tags(folder, (loaded[0] if isinstance(loaded, tuple) else loaded).config.tag_ids)
        return loaded

    def save_pretrained(self, save_directory: str | os.PathLike[str], *args: Any, **kwargs: Any) -> None:
        """Save as transformers does, but replace the folder's files only once all the new ones are on disk."""
        self._follow_config()
        if kwargs.get("distributed_checkpoint"):  # Every rank writes into the one folder.
            return super().save_pretrained(save_directory, *args, **kwargs)
        folder = Path(save_directory)
        if kwargs.get("push_to_hub"):
            kwargs.setdefault("repo_id", folder.name)
        with staged_folder(folder) as stage:
            super().save_pretrained(stage, *args, **kwargs)
            written = {path.name for path in stage.iterdir()}
        # An earlier save may have been sharded differently, and its files would be loaded in place of these.
        weights = {_unsharded(name) for name in written if ".safetensors" in name}
        for path in folder.iterdir():
            if path.name not in written and _unsharded(path.name) in weights:
                path.unlink()

    @classmethod
    def register_for_auto_class(cls, auto_class: Any = "AutoModel") -> None:
        """Do nothing. `trust_remote_code=True` calls this, after which a save would copy our source files."""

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
        """Resize every tensor that has an entry per token. New rows are drawn as those of tags are.

        With `mean_resizing=False` they are initialised as a fresh model's.
        """
        old_size = table_size(self)
        size = old_size if new_num_tokens is None else new_num_tokens
        if pad_to_multiple_of:
            size += -size % pad_to_multiple_of
        needed = {f"the tag {name!r}": max(pair) for name, pair in self.config.tag_ids.items()}
        needed |= {"the separator": self.config.sep_token_id or 0, "the pad token": self.config.pad_token_id or 0}
        role = max(needed, key=needed.__getitem__)
        if size <= needed[role]:
            raise ValueError(f"{size} rows would drop {role}. Keep at least {needed[role] + 1}.")
        resize(self, size, {})
        if not mean_resizing:
            spread = getattr(self.config.get_text_config(), "initializer_range", 0.02)
            for table in filter(None, (self.get_input_embeddings(), self.get_output_embeddings())):
                table.weight.data[old_size:].normal_(std=spread)
        return self.get_input_embeddings()

    def _adopt_tags(self, tokenizer: Tokenizer) -> None:
        """Take on the tokenizer's tags and a new separator, with rows for their ids. `add_tags(model=)` calls this."""
        tag_ids = tags_of(tokenizer, ())
        if any(tag_ids.get(name) != list(pair) for name, pair in self.config.tag_ids.items()):
            raise ValueError(tags_disagree(self.config.tag_ids, tag_ids))
        # A separator that the model has a row for was left out on purpose.
        has_new_separator = self.config.sep_token_id is None and (tokenizer.sep_token_id or 0) >= table_size(self)
        grow_for_tags(self, len(tokenizer), [pair for name, pair in tag_ids.items() if name not in self.config.tag_ids])
        if self.config.tag_tokens is None or not self.config.tag_ids:
            self.config.tag_tokens = tokenizer.tag_tokens
        self.config.tag_ids = tag_ids
        if has_new_separator:
            self.config.sep_token_id = tokenizer.sep_token_id
        self._follow_config()

    def _follow_config(self) -> None:
        """Give the layer the settings changed on the config, or the model would change when saved and loaded."""
        for name, value in self.config._layer_settings().items():
            if getattr(self.embedding, name) == value:
                continue
            if name in ("embedding_dim", "max_segments"):
                raise ValueError(
                    f"config.{name} became {value} after the weights were built for {getattr(self.embedding, name)}. "
                    "Set it back, or give it when you build the model."
                )
            self.config._check()
            setattr(self.embedding, name, value)

    @classmethod
    def _auto_class_for(cls, pool_tags: list[str] | None) -> Any:
        return cls._stock_class

    @classmethod
    def _check_backbone(cls, text_config: Any, auto_class: Any) -> None:
        backbones.check_task(text_config, auto_class)

    def _attach(self, stock: PreTrainedModel) -> None:
        base: Any = stock.base_model
        if base is stock:
            self.backbone = backbones.Headless(base)
        else:
            backbones.use_family_prefix(stock)
            self.backbone = stock
        _compat.follow_implementation(self, stock)
        self._reads_token_types = backbones.reads_token_types(base)

    def _build_head(self) -> None:
        """Add what the class needs besides the layer and the backbone."""

    def _init_weights(self, module: nn.Module) -> None:
        if module is self.embedding.segment_embeddings and self.backbone is not None:
            initialization.zeros_(module.weight)
        elif isinstance(module, SpanPooler) and module.query is not None:
            initialization.zeros_(module.query)
        else:
            super()._init_weights(module)

    @property
    def _stock(self) -> PreTrainedModel:
        return self.backbone.base_model if isinstance(self.backbone, backbones.Headless) else self.backbone

    def _embed(
        self,
        input_ids: Tensor,
        attention_mask: Any,
        segment_ids: Tensor | None,
        tag_spans: Tensor | None,
        skip: int = 0,
    ) -> Tensor:
        # Masks per pair of tokens or per layer type are for the backbone alone. The pad id then marks padding.
        for_backbone = isinstance(attention_mask, dict) or len(getattr(attention_mask, "shape", ())) > 2
        return self.embedding(
            input_ids,
            None if for_backbone else attention_mask,
            segment_ids=segment_ids,
            tag_spans=tag_spans if self.config.use_tags else None,
            token_embeddings=self.get_input_embeddings(),
            _skip=skip,
        )

    def _backbone_inputs(
        self,
        input_ids: Tensor | None,
        attention_mask: Any,
        token_type_ids: Tensor | None,
        position_ids: Tensor | None,
        inputs_embeds: Tensor | None,
        segment_ids: Tensor | None,
        tag_spans: Tensor | None,
        **others: Any,
    ) -> dict[str, Any]:
        """The arguments for the stock model, with the layer's output as `inputs_embeds`."""
        if (input_ids is None) == (inputs_embeds is None):
            raise ValueError("Give exactly one of input_ids and inputs_embeds.")
        self._follow_config()
        if input_ids is not None:
            cache = others.get("cache", others.get("past_key_values"))
            cached = 0 if cache is None else cache.get_seq_length()
            mask = attention_mask
            if cached:
                self._check_history_given(segment_ids, tag_spans)
                if isinstance(mask, Tensor) and mask.dim() == 2:
                    mask = mask[:, -input_ids.shape[1] :]
            elif position_ids is not None and mask is None and segment_ids is None:
                # As in transformers, positions without a mask mean that a row may hold several texts.
                real = marks.real_tokens(input_ids, None, self.embedding.pad_token_id)
                separators = marks.count_separators(input_ids, real, self.embedding.sep_token_id)
                segment_ids = marks.restart_counts(separators, position_ids)
            inputs_embeds = self._embed(input_ids, mask, segment_ids, tag_spans)
            if not cached:  # After a cache, tag_spans carry the open tags in either mode.
                self._warn_of_other_mode(input_ids, tag_spans)
            if position_ids is None and self.backbone is not None:
                position_ids = backbones.position_ids(self.backbone.base_model, input_ids, cached)
                if position_ids is not None and attention_mask is None:
                    # Given positions and no mask, the backbone would take each pad for the start of a packed text.
                    attention_mask = input_ids.new_ones(len(input_ids), cached + input_ids.shape[1])
        elif segment_ids is not None or tag_spans is not None:
            raise ValueError("inputs_embeds replaces the layer's output, so segment_ids and tag_spans need input_ids.")
        inputs = {"inputs_embeds": inputs_embeds, "attention_mask": attention_mask, "position_ids": position_ids}
        if self.backbone is not None and self._reads_token_types:
            inputs["token_type_ids"] = token_type_ids
        return {name: value for name, value in {**inputs, **others, "return_dict": True}.items() if value is not None}

    def _may_warn(self, kind: str, input_ids: Tensor) -> bool:
        """Whether to look for a fault that draws one warning: not again, and only when the layer too reads values."""
        return self.embedding._may_read(input_ids) and kind not in self._warned

    def _warn_once(self, kind: str, message: str) -> None:
        self._warned |= {kind}
        warnings.warn(message, stacklevel=2)

    def _warn_of_other_mode(self, input_ids: Tensor, tag_spans: Tensor | None) -> None:
        """Input in the model's own mode shows that by its columns alone, so its values are not read."""
        mode, tag_ids = self.config.tag_tokens, self.config.tag_ids
        if mode is None or mode == (tag_spans is None) or not tag_ids or not self._may_warn("mode", input_ids):
            return
        if tag_spans is None:
            found = torch.isin(input_ids.long(), marks.constant(list(tag_ids.values()), input_ids))
        else:
            found = ~marks.is_padding(tag_spans)
        if found.any():
            other = "tag_spans" if mode else "tag tokens"
            self._warn_once(
                "mode",
                f"This model was built for tag_tokens={mode}, but its input has {other}. "
                f"Set tokenizer.tag_tokens = {mode}, or model.config.tag_tokens = {not mode} if you train it this way.",
            )

    def _check_history_given(self, segment_ids: Tensor | None, tag_spans: Tensor | None) -> None:
        """With a cache, the ids of the new tokens do not tell which tags are open or which segment this is."""
        layer = self.embedding
        needs_segments = layer.sep_token_id is not None and layer.max_segments > 1
        if (layer.tag_ids and tag_spans is None) or (needs_segments and segment_ids is None):
            raise ValueError(
                "The cache holds tokens whose ids were not given, so their open tags and segment would be lost. "
                "Call generate() with all the input_ids and without prefill_chunk_size, or give forward() "
                "tag_spans and segment_ids for the new tokens."
            )


def _unsharded(file_name: str) -> str:
    """`model-00001-of-00002.safetensors` and `model.safetensors.index.json` both give `model.safetensors`."""
    if index := re.fullmatch(r"(.+)\.safetensors\.index(\..+)?\.json", file_name):
        return f"{index[1]}{index[2] or ''}.safetensors"
    return re.sub(r"-\d{5}-of-\d{5}", "", file_name)


def _is_damaged(path: Path) -> bool:
    try:
        with safe_open(path, "pt"):
            return False
    except SafetensorError:
        return True
