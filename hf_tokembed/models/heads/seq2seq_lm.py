"""The head that writes one text from another."""

from typing import Any

from torch import Tensor
from transformers import AutoModelForSeq2SeqLM, Cache
from transformers.utils import can_return_tuple

from hf_tokembed import _compat
from hf_tokembed.models.columns import naming_backbone_columns
from hf_tokembed.models.generation import Generating


class TokEmbedForSeq2SeqLM(Generating):
    """An encoder-decoder such as T5, BART or Marian, with the embedding layer in front of its encoder.

    The encoder sees segments and tags, with or without tag tokens. The decoder treats tag tokens like any others, so
    the targets may hold tags. If the backbone multiplies its token embeddings by the square root of their width, tag
    vectors are multiplied too.

    A decoder that has a vocabulary of its own is refused, and so is `guidance_scale`.
    """

    _stock_class = AutoModelForSeq2SeqLM
    accepts_loss_kwargs = True

    @naming_backbone_columns
    @can_return_tuple
    @_compat.names_cache_as_stock
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        decoder_input_ids: Tensor | None = None,
        decoder_attention_mask: Tensor | None = None,
        encoder_outputs: Any = None,
        cache: Cache | None = None,
        inputs_embeds: Tensor | None = None,
        decoder_inputs_embeds: Tensor | None = None,
        labels: Tensor | None = None,
        use_cache: bool | None = None,
        token_type_ids: Tensor | None = None,
        segment_ids: Tensor | None = None,
        tag_spans: Tensor | None = None,
        **kwargs: Any,
    ) -> Any:
        positions = kwargs.pop("position_ids", None)
        return self._run_on_labels(
            *(input_ids, attention_mask, token_type_ids, positions, inputs_embeds, segment_ids, tag_spans),
            decoder_input_ids=decoder_input_ids,
            decoder_attention_mask=decoder_attention_mask,
            decoder_inputs_embeds=decoder_inputs_embeds,
            encoder_outputs=encoder_outputs,
            use_cache=use_cache,
            labels=labels,
            **{_compat.CACHE: cache},
            **kwargs,
        )

    def get_decoder(self) -> Any:
        return self._stock.get_decoder()

    @property
    def prepare_decoder_input_ids_from_labels(self) -> Any:
        """The backbone's method. `DataCollatorForSeq2Seq` looks whether there is one, and some families have none."""
        return self._stock.prepare_decoder_input_ids_from_labels
