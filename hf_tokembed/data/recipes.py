"""How a sentence-transformers or model2vec model turns a text into a vector, read without importing either."""

import functools
import warnings
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tokenizers
import torch
from torch import Tensor, nn
from transformers import PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase
from transformers.modeling_outputs import BaseModelOutput

from hf_tokembed.data.checkpoints import MODES
from hf_tokembed.data.windows import Reading
from hf_tokembed.layers.softmax import widen
from hf_tokembed.loaded import is_instance
from hf_tokembed.models.config import TokEmbedConfig
from hf_tokembed.tokenization.document import Unsupported
from hf_tokembed.tokenization.loading import load_tokenizer
from hf_tokembed.tokenization.tagged import as_ours
from hf_tokembed.tokenization.tokenizer import Tokenizer

SENTENCE = "sentence_embedding"
_ON_VECTORS = ("Dense", "Dropout", "LayerNorm", "Normalize")
_TABLE_WINDOW = 4096  # A table has no limit and sees no context, so this only bounds a batch's memory.
_PROBE = "A plain Tést, 1 and 2."


@dataclass(frozen=True)
class Recipe:
    """With no more than a model and its tokenizer, it is a transformers model's, which says nothing of pooling."""

    model: Any  # what gives the tokens' vectors, or None if only the library can read a text
    tokenizer: PreTrainedTokenizerBase | None
    reading: Reading = field(default_factory=Reading)
    pooling: str | None = None
    later: nn.Sequential = field(default_factory=nn.Sequential)  # the library's modules after the pooling
    normalize: bool = False
    truncate_dim: int | None = None
    library: Any = None  # a SentenceTransformer that is not a mere table
    obstacle: str | None = None  # what keeps it from pooling anything but one whole row
    prompt_length: int = 0  # how many of a row's first tokens its pooling leaves out
    unknown_id: int | None = None  # a token that its pooling leaves out
    chars_per_token: int | None = None  # by which it also cuts a text before tokenizing


class Table(PreTrainedModel):
    """A static model's vectors, as a transformers model whose hidden states they are."""

    def __init__(self, weight: Tensor) -> None:
        super().__init__(PreTrainedConfig())
        self.table = nn.Embedding.from_pretrained(widen(weight.detach()))

    def get_input_embeddings(self) -> nn.Module:
        return self.table

    def forward(self, input_ids: Tensor, **_: Any) -> BaseModelOutput:
        return BaseModelOutput(last_hidden_state=self.table(input_ids))


def recipe_of(
    model: Any, tokenizer: PreTrainedTokenizerBase | None, prompt: str | None, prompt_name: str | None
) -> Recipe:
    model = getattr(model, "_orig_mod", model)  # torch.compile's wrapper
    prompt = _prompt(model, prompt, prompt_name)
    if is_instance(model, "sentence_transformers", "SentenceTransformer"):
        return _of_sentence_transformer(model, tokenizer, prompt)
    if is_instance(model, "model2vec", "StaticModel"):
        return _of_model2vec(model, tokenizer, prompt)
    return Recipe(model, tokenizer, Reading(prompt))


def _prompt(model: Any, prompt: str | None, name: str | None) -> str:
    prompts = getattr(model, "prompts", {})
    if prompt is not None:
        if not isinstance(prompt, str):
            raise TypeError(f"prompt={prompt!r:.60} is not a string. Give the text to put before each of the texts.")
        if name is not None:
            raise ValueError(f"prompt={prompt!r:.60} and prompt_name={name!r:.60} both give a prompt. Leave out one.")
        return prompt
    if name is not None and name not in prompts:
        known = f"Use one of {list(prompts)}, or give" if prompts else "Only a SentenceTransformer names any. Give"
        raise ValueError(f"prompt_name={name!r:.60} is not among the model's prompts. {known} its text with prompt=.")
    return prompts.get(getattr(model, "default_prompt_name", None) if name is None else name) or ""


def _of_sentence_transformer(model: Any, tokenizer: PreTrainedTokenizerBase | None, prompt: str) -> Recipe:
    first, *later = model.children()
    common = {"truncate_dim": model.truncate_dim}
    # A subclass may do anything with its modules.
    is_stock = all(_is_own(getattr(type(model), method)) for method in ("encode", "preprocess", "forward"))
    if is_stock and _kind(first) == "StaticEmbedding" and _unknown_among(later) is None:
        cut = first.tokenizer.truncation
        ours = _tokenizer(first.tokenizer, tokenizer)
        if cut is None or cut["direction"] == ours.truncation_side:
            reading = Reading(prompt, bool(cut), cut["max_length"] if cut else _TABLE_WINDOW, special_tokens=False)
            return Recipe(Table(first.embedding.weight), ours, reading, "mean", nn.Sequential(*later), **common)
    obstacle: str | None
    if not (is_stock and _reads_plain_text(first)):
        obstacle = f"its {type(first).__name__} module" if is_stock else f"the code of {type(model).__name__}"
        return Recipe(None, None, Reading(prompt, True), "mean", library=model, obstacle=obstacle, **common)

    # Beside our model, a stock tokenizer has the tags as added tokens, and `Reader` must be the one to wrap it.
    has_tags = isinstance(first.model.config, TokEmbedConfig) and tokenizer is None
    ours = first.tokenizer if has_tags else _tokenizer(first.tokenizer, tokenizer)
    reading = Reading(prompt, True, first.max_seq_length, token_types=True)
    pooling = later.pop(0) if later else first
    if _kind(pooling) != "Pooling" or _unknown_among(later):
        obstacle = _unknown_among(later) if _kind(pooling) == "Pooling" else f"its {type(pooling).__name__} module"
    else:
        obstacle = None if pooling.pooling_mode in MODES else f"its Pooling module, set to {pooling.pooling_mode!r}"
    if prompt and (obstacle or not pooling.include_prompt):
        common["prompt_length"] = first.preprocess([""], prompt=prompt)["prompt_length"]
    mode = "mean" if obstacle else MODES[pooling.pooling_mode]
    return Recipe(first.model, ours, reading, mode, nn.Sequential(*later), library=model, obstacle=obstacle, **common)


def _of_model2vec(model: Any, tokenizer: PreTrainedTokenizerBase | None, prompt: str) -> Recipe:
    vectors = model.embedding if model.token_mapping is None else model.embedding[model.token_mapping]
    vectors = vectors.astype(np.float32, copy=False)
    if model.weights is not None:
        vectors = vectors * model.weights.astype(np.float32)[:, None]
    with warnings.catch_warnings(action="ignore"):  # that the array is read-only; nothing here writes to it
        table = Table(torch.from_numpy(vectors))
    limit = model.max_length
    return Recipe(
        table,
        _tokenizer(model.tokenizer, tokenizer),
        Reading(prompt, limit is not None, limit or _TABLE_WINDOW, special_tokens=False),
        "mean",
        normalize=model.normalize,
        unknown_id=model.unk_token_id,
        chars_per_token=model.median_token_length,
    )


def _is_own(part: Any) -> bool:
    return part.__module__.partition(".")[0] == "sentence_transformers"


def _kind(module: nn.Module) -> str | None:
    """The name of one of the library's own modules. Any other, their subclasses too, may do anything."""
    return type(module).__name__ if _is_own(type(module)) else None


def _unknown_among(modules: list[nn.Module]) -> str | None:
    """The first that may do more than map a pooled vector to another."""
    for module in modules:
        keys = {getattr(module, f"module_{side}_name", SENTENCE) for side in ("input", "output")}
        if _kind(module) not in _ON_VECTORS or keys != {SENTENCE}:
            return f"its {type(module).__name__} module"
    return None


def _reads_plain_text(module: Any) -> bool:
    """Whether it only calls a fast tokenizer and a torch model, with no chat template or settings of its own."""
    return (
        _kind(module) == "Transformer"
        and module.modality_config == {"text": {"method": "forward", "method_output_name": "last_hidden_state"}}
        and not module.processing_kwargs
        and isinstance(module.model, PreTrainedModel)
        and isinstance(module.processor, PreTrainedTokenizerBase)
        and module.processor.is_fast
    )


@functools.lru_cache(maxsize=1)
def _from_json(contents: str) -> Tokenizer:
    """Building one takes as long as pooling 10,000 texts. Found by its contents, it cannot be stale."""
    return load_tokenizer(tokenizers.Tokenizer.from_str(contents))


def _tokenizer(own: Any, given: PreTrainedTokenizerBase | None) -> PreTrainedTokenizerBase:
    """`given`, which may have tags, or else the fastest of ours that gives the ids of the model's `own`."""
    is_bare = isinstance(own, tokenizers.Tokenizer)
    if given is None:
        if is_bare:
            return _from_json(own.to_str())
        if not isinstance(own, Tokenizer) and isinstance(own.backend_tokenizer.model, tokenizers.models.WordPiece):
            with suppress(Unsupported):
                return load_tokenizer(own)
        return as_ours(own)
    theirs = own.encode(_PROBE, add_special_tokens=False).ids if is_bare else own.encode(_PROBE)
    if as_ours(given).encode(_PROBE, add_special_tokens=not is_bare)[: len(theirs)] != theirs:
        raise ValueError(
            "The tokenizer gives other ids than the model's own. Pass None in its place, or for tags "
            "hf_tokembed.load_tokenizer(model.tokenizer, tags=[...])."
        )
    return given
