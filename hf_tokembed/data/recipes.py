"""A recipe is how a model's own library turns a text into a vector. It is read without importing that library."""

import functools
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import tokenizers
import torch
from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from hf_tokembed.data.cutter import Reading, admit_for
from hf_tokembed.data.reader import bare_model
from hf_tokembed.data.static import Table
from hf_tokembed.data.steps import Step, live_steps, saved_steps
from hf_tokembed.errors import about
from hf_tokembed.loaded import is_instance
from hf_tokembed.models.recipe_files import runs_decoder
from hf_tokembed.tokenization.classes.tokenizer import Tokenizer
from hf_tokembed.tokenization.door import load_tokenizer
from hf_tokembed.tokenization.engine.document import Unsupported

_TABLE_WINDOW = 4096  # A table has no limit and sees no context, so this only bounds a batch's memory.
_PROBE = "A plain Tést, 1 and 2."
_SETTING_TYPES: dict[str, tuple[Any, str]] = {
    "max_seq_length": (int | float, "a number"),
    "truncate_dim": (int, "a whole number"),
    "prompts": (dict, "a JSON object"),
    "default_prompt_name": (str, "a string"),
}


@dataclass(frozen=True)
class Recipe:
    model: Any  # what gives the tokens' vectors, or None if only the library can read a text
    tokenizer: Any  # None beside no model
    reading: Reading = field(default_factory=Reading)
    pooling: str = "mean"
    later: Sequence[Step] = ()  # what follows the pooling
    truncate_dim: int | None = None
    prompts: Mapping[str, str | None] = field(default_factory=dict)  # by their names
    library: Any = None  # a SentenceTransformer that is not a mere table
    obstacle: str | None = None  # what keeps it from pooling anything but one whole row
    own_ids: int | None = None  # the size of the tokenizer that is inside the model, if one is

    def finish(self, pooled: Tensor) -> Tensor:
        return functools.reduce(lambda vectors, step: step.run(vectors), self.later, pooled)


def recipe_of(
    model: Any,
    tokenizer: PreTrainedTokenizerBase | None,
    pooling: str | None,
    prompt: str | None,
    prompt_name: str | None,
    task: str | None,
) -> Recipe:
    model = getattr(model, "_orig_mod", model)  # torch.compile's wrapper
    if is_instance(model, "sentence_transformers", "SentenceTransformer"):
        settings = {name: getattr(model, name) for name in ("prompts", "default_prompt_name", "truncate_dim")}
        recipe = _with_settings(_of_sentence_transformer(model, tokenizer, task), settings)
    elif task is not None:
        no_tasks = (
            "{task} is for a SentenceTransformer. Give embed one, or on the command line pass --sentence-transformer."
        )
        raise ValueError(about(no_tasks, task=task))
    elif is_instance(model, "model2vec", "StaticModel"):
        recipe = _of_model2vec(model, tokenizer)
    else:
        recipe = Recipe(bare_model(model, "AutoModel"), tokenizer)
        if tokenizer is None:
            kind = type(model).__name__
            raise TypeError(f"A {kind} has no tokenizer in it. Give one from hf_tokembed.load_tokenizer.")
        if pooling is None or prompt_name is not None:
            recipe = _of_checkpoint(recipe)

    if pooling is not None:
        recipe = _set_aside(recipe, pooling)
    if recipe.obstacle and recipe.library is None:
        needs_library = (
            "Only sentence-transformers can give this checkpoint's vectors, because of {0}. Give embed a "
            "SentenceTransformer, or on the command line pass --sentence-transformer. For other vectors, pass "
            "{pooling}."
        )
        raise ValueError(about(needs_library, recipe.obstacle, pooling="mean"))
    return replace(recipe, reading=recipe.reading._replace(prompt=_prompt(recipe, prompt, prompt_name)))


def _set_aside(recipe: Recipe, pooling: str) -> Recipe:
    """With `pooling`, and nothing of its own but the way that it finds a text's tokens, and its prompts' names."""
    if recipe.model is None:
        no_tokens = "This model gives no vectors for single tokens, because of {0}. Leave out {pooling}."
        raise ValueError(about(no_tokens, recipe.obstacle, pooling=pooling))
    own, limit = recipe.reading, _TABLE_WINDOW if isinstance(recipe.model, Table) else None
    reading = Reading(max_length=limit, special_tokens=own.special_tokens, unknown_id=own.unknown_id)
    return Recipe(recipe.model, recipe.tokenizer, reading, pooling, prompts=recipe.prompts, own_ids=recipe.own_ids)


def _prompt(recipe: Recipe, prompt: str | None, name: str | None) -> str:
    if prompt is not None:
        if not isinstance(prompt, str):
            raise TypeError(about("{prompt} is not a string. Give the text to put before each text.", prompt=prompt))
        if name is not None:
            both = "{prompt} and {prompt_name} both give a prompt. Leave out one."
            raise ValueError(about(both, prompt=prompt, prompt_name=name))
        return prompt
    if name is not None and name not in recipe.prompts:
        unknown = "{prompt_name} is not among the model's prompts, {0}. Choose one, or give its text with {prompt}."
        raise ValueError(about(unknown, list(recipe.prompts), prompt_name=name, prompt=...))
    return recipe.reading.prompt if name is None else recipe.prompts[name] or ""


def _with_settings(recipe: Recipe, settings: dict[str, Any]) -> Recipe:
    """With those that sentence-transformers keeps for the whole model."""
    prompts = settings.get("prompts") or {}
    reading = recipe.reading._replace(prompt=prompts.get(settings.get("default_prompt_name")) or "")
    return replace(recipe, reading=reading, prompts=prompts, truncate_dim=settings.get("truncate_dim"))


def _following(plain: Recipe, steps: list[Step]) -> Recipe:
    """The recipe of a transformers model that is the first of `steps`, whether those were saved or are live."""
    first, pooling, *later = steps if len(steps) > 1 else steps * 2
    unknown = [step for step in later if not step.maps_vectors]
    obstacle = None
    if not first.reads_plain_text:
        obstacle = first.name
    elif runs_decoder(plain.model.config.get_text_config()):
        obstacle = "its decoder"
    elif pooling.mode is None or unknown:
        obstacle = (unknown[0] if pooling.mode else pooling).name
    pools_prompt = not obstacle and pooling.settings.get("include_prompt", True)
    reading = Reading(max_length=first.settings.get("max_seq_length"), token_types=True, pools_prompt=pools_prompt)
    return replace(plain, reading=reading, pooling=pooling.mode or "mean", later=later, obstacle=obstacle)


def _of_checkpoint(plain: Recipe) -> Recipe:
    try:
        steps, settings = saved_steps(plain.model)
    except OSError as error:
        unread = (
            "Cannot read how the model's checkpoint makes its vectors. Make its files available, or pass {pooling}. {0}"
        )
        raise OSError(about(unread, error, pooling="mean")) from error
    if not steps:
        return plain
    for name, (kind, wanted) in _SETTING_TYPES.items():
        if not isinstance(value := (settings | steps[0].settings).get(name), kind | None):
            unusable = (
                "The checkpoint's sentence-transformers files give {0} as {1!r:.60}, which is not {2}. Correct it "
                "there and load the model again, or pass {pooling}."
            )
            raise ValueError(about(unusable, name, value, wanted, pooling="mean"))
    recipe, encode = _following(plain, steps), plain.tokenizer.encode
    if steps[0].settings.get("do_lower_case") and encode(_PROBE) != encode(_PROBE.lower()):
        recipe = replace(recipe, obstacle="its lower-casing")  # which the library adds to the tokenizer that it loads
    return _with_settings(recipe, settings)


def _of_sentence_transformer(model: Any, tokenizer: PreTrainedTokenizerBase | None, task: str | None) -> Recipe:
    first, *later = steps = live_steps(model)
    by_encode = Recipe(None, None, Reading(truncate=True), library=model, obstacle=first.name)
    methods = (getattr(type(model), name) for name in ("encode", "preprocess", "forward"))
    if not all(method.__module__.startswith("sentence_transformers.") for method in methods):
        return replace(by_encode, obstacle=f"the code of {type(model).__name__}")
    if task is not None and (choosing := [step for step in steps if step.may_depend_on_task]):
        return replace(by_encode, obstacle=choosing[0].name)

    module = model[0]
    if first.kind == "StaticEmbedding" and all(step.maps_vectors for step in later):
        ours, cut = _for_bare(module.tokenizer, tokenizer), module.tokenizer.truncation
        if cut is not None and cut["direction"] != ours.truncation_side:
            return by_encode
        reading = Reading(
            truncate=bool(cut), max_length=cut["max_length"] if cut else _TABLE_WINDOW, special_tokens=False
        )
        return Recipe(
            Table(module.embedding.weight), ours, reading, later=later, own_ids=module.tokenizer.get_vocab_size()
        )

    if not (first.reads_plain_text and isinstance(module.model, PreTrainedModel)):
        return by_encode
    if tokenizer is not None:
        _check_ids(tokenizer.encode(_PROBE), module.tokenizer.encode(_PROBE))
    try:
        tokenizer = admit_for(module.model, module.processor) if tokenizer is None else tokenizer
    except (TypeError, Unsupported):
        return replace(by_encode, obstacle=f"its {type(module.processor).__name__}")
    recipe = _following(Recipe(module.model, tokenizer, library=model, own_ids=len(module.tokenizer)), steps)
    return replace(recipe, reading=recipe.reading._replace(truncate=True))


def _of_model2vec(model: Any, tokenizer: PreTrainedTokenizerBase | None) -> Recipe:
    vectors = model.embedding if model.token_mapping is None else model.embedding[model.token_mapping]
    vectors = vectors.astype(np.float32, copy=False)
    if model.weights is not None:
        vectors = vectors * model.weights.astype(np.float32)[:, None]
    with warnings.catch_warnings(action="ignore"):  # that the array is read-only; nothing here writes to it
        table = Table(torch.from_numpy(vectors))
    reading = Reading(
        truncate=model.max_length is not None,
        max_length=model.max_length or _TABLE_WINDOW,
        special_tokens=False,
        unknown_id=model.unk_token_id,
        chars_per_token=model.median_token_length,
    )
    later = [Step("sentence_transformers.Normalize", {})] * bool(model.normalize)
    return Recipe(
        table, _for_bare(model.tokenizer, tokenizer), reading, later=later, own_ids=model.tokenizer.get_vocab_size()
    )


def _for_bare(own: tokenizers.Tokenizer, given: PreTrainedTokenizerBase | None) -> PreTrainedTokenizerBase:
    """`given`, which may have tags, or else one of ours that gives the ids of the model's `own`."""
    if given is None:
        return _from_json(own.to_str())
    _check_ids(given.encode(_PROBE, add_special_tokens=False), own.encode(_PROBE, add_special_tokens=False).ids)
    return given


@functools.lru_cache(maxsize=1)
def _from_json(contents: str) -> Tokenizer:
    """Building one takes as long as pooling 10,000 texts. Found by its contents, it cannot be stale."""
    return load_tokenizer(tokenizers.Tokenizer.from_str(contents))


def _check_ids(given: list[int], own: list[int]) -> None:
    if given[: len(own)] != own:  # The model's own tokenizer may truncate.
        raise ValueError(
            "The tokenizer gives other ids than the model's own. Pass None in its place. If you need tags, pass "
            "hf_tokembed.load_tokenizer(model.tokenizer, tags=[...])."
        )
