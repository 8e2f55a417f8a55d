"""Every use of transformers' private API, and all that differs among its releases, so that a new one is checked here.

Tokenizers import this module, so nothing at its top may load torch.
"""

from __future__ import annotations

import inspect
import sys
import traceback
import warnings
from collections import ChainMap
from collections.abc import Iterator
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

from transformers import BatchEncoding, PreTrainedTokenizerBase, __version__
from transformers.utils import cached_file, chat_template_utils

if TYPE_CHECKING:
    from torch import Tensor, nn
    from transformers import PreTrainedConfig, PreTrainedModel

# Files

LOADING_KEYS = ("_commit_hash", "_from_auto", "_from_pipeline")  # What the Auto classes and pipelines add to a load.
_SOURCE = "tokembed_source"  # an attribute of a model, so that copies and pickles have it too


def optional_file(name: str, file: str, **hub_options: Any) -> str | None:
    """None for a file that is missing, and an error for a hub that is out of reach."""
    return cached_file(name, file, _raise_exceptions_for_missing_entries=False, **hub_options)


def note_sources() -> None:
    """Have each model that is loaded from now on note where its files lie, which transformers forgets.

    `from_pretrained` stays transformers' own. Only its last step is wrapped, which is told the commit that was read.
    """
    from transformers import PreTrainedModel

    finish = getattr(PreTrainedModel, "_finalize_model_loading", None)
    if finish is None or hasattr(finish, _SOURCE):  # Models without a note are served too, so the import must not fail.
        return

    @wraps(finish)
    def noting(model: Any, load_config: Any, *args: Any, **kwargs: Any) -> Any:
        given = getattr(load_config, "download_kwargs", None) or {}
        # Not the access token, which would go wherever a pickle of the model does.
        options = {key: given[key] for key in ("cache_dir", "local_files_only", "subfolder") if given.get(key)}
        revision = getattr(model.config, "_commit_hash", None) or given.get("revision")  # Older releases keep one.
        options["revision"] = getattr(revision, "resolved", revision)
        for part in model.modules() if given else ():
            if isinstance(part, PreTrainedModel):
                vars(part)[_SOURCE] = str(model.name_or_path), options
        return finish(model, load_config, *args, **kwargs)

    vars(noting)[_SOURCE] = True
    PreTrainedModel._finalize_model_loading = staticmethod(noting)  # type: ignore[method-assign]


def source_of(model: Any) -> tuple[str, dict[str, Any] | None]:
    """The checkpoint that a model is from, and the hub options that it was loaded with, if they were noted."""
    name = str(model.name_or_path or model.config.get_text_config().name_or_path)
    notes = (vars(part)[_SOURCE] for part in model.modules() if _SOURCE in vars(part))
    return name, next((dict(options) for noted, options in notes if noted == name), None)


def was_loaded(model: Any) -> bool:
    """Whether its weights came from a checkpoint. A model that is built from a checkpoint's config has its name too."""
    return hasattr(model, "_weight_conversions")


def checkpoint_file(model: Any, file: str, **hub_options: Any) -> Path | None:
    """A file that lies beside a model's weights, if it can be had."""
    checkpoint, noted = source_of(model)
    try:
        found = checkpoint and cached_file(checkpoint, file, **(noted or {}) | hub_options)
    except (OSError, ValueError):
        return None
    return Path(found) if found else None


# Tokenizers. `Tokenizer` also overrides the private hooks that transformers calls on a subclass.

# What a folder names as its `tokenizer_class`. AutoTokenizer refuses a folder that has an `auto_map` and a class it
# does not know, so our own names would shut out everyone without this package. It knows these, by dropping each
# "Fast", as its generic class, and no stock folder has them. Once we are imported they stand for our classes.
SAVED_CLASS_NAMES = {
    "WordPieceTokenizer": "TokenizersBackendFastFast",
    "CharacterTokenizer": "PreTrainedTokenizerFastFastFast",
    "TaggedTokenizer": "TokenizersBackendFastFastFastFast",
}
# Keys of a tokenizer's `__dict__`.
NAMED_TOKENS = "_special_tokens_map"
EXTRA_TOKENS = "_extra_special_tokens"
PAD_TYPE = "_pad_token_type_id"
ENCODINGS = "_encodings"  # The attribute behind a result's `encodings`.
_ENCODING_HOOKS = ("__call__", "_encode_plus", "_convert_encoding")
_LANGUAGE_HOOKS = ("_switch_to_input_mode", "_switch_to_target_mode")
# transformers' own classes override these only along with a hook, or to the same effect.
_METHODS = (
    *("encode", "tokenize", "decode", "batch_decode", "convert_tokens_to_string", "pad", "_pad", "apply_chat_template"),
    *("set_src_lang_special_tokens", "set_tgt_lang_special_tokens"),
)


def register_tokenizer(kind: type) -> None:
    from transformers import AutoTokenizer, PreTrainedConfig

    # AutoTokenizer finds a saved class by its name, but only registers one beside a config. This belongs to no model.
    config = type(f"{kind.__name__}Config", (PreTrainedConfig,), {"__module__": __name__})
    saved = SAVED_CLASS_NAMES[kind.__name__]
    for alias in (saved, saved.removesuffix("Fast")):  # it drops one "Fast" before most of its lookups
        AutoTokenizer.register(config, kind, type(alias, (), {}), kind, exist_ok=True)


def tokenizer_class(name: str) -> Any:
    from transformers.models.auto.tokenization_auto import tokenizer_class_from_name

    return tokenizer_class_from_name(name)


def usual_tokenizer_name(model_type: str) -> tuple[str | None, bool]:
    """The class that goes with a type of model, and whether AutoTokenizer takes it over the one a folder names."""
    from transformers.models.auto import tokenization_auto as auto

    usual = auto.TOKENIZER_MAPPING_NAMES.get(model_type)
    generic = usual in ("TokenizersBackend", "PreTrainedTokenizerFast", "PythonBackend")
    return usual, generic or model_type in auto.MODELS_WITH_INCORRECT_HUB_TOKENIZER_CLASS


def own_rules(tokenizer: PreTrainedTokenizerBase, swaps_language: bool = False) -> list[str]:
    """The methods by which a class encodes or decodes otherwise than its `backend_tokenizer`.

    `swaps_language` says that its template has a language code, which is all that NLLB's and mBART's rules change.
    """
    generic = ("transformers.tokenization_", "hf_tokembed.")
    translating = ("transformers.models.nllb.", "transformers.models.mbart") * swaps_language
    harmless = dict.fromkeys((*_ENCODING_HOOKS, "_decode"), generic) | dict.fromkeys(_LANGUAGE_HOOKS, translating)
    harmless |= dict.fromkeys(_METHODS, ("transformers.", *generic))
    owners = {name: kind.__module__ for kind in type(tokenizer).__mro__[::-1] for name in harmless.keys() & vars(kind)}
    return [name for name in harmless if name in owners and not owners[name].startswith(harmless[name])]


def own_encoding_rules(tokenizer: PreTrainedTokenizerBase) -> list[str]:
    """Those of `own_rules` that may change the ids of a text that is not a target."""
    return [hook for hook in own_rules(tokenizer) if hook in _ENCODING_HOOKS]


def to_input_mode(tokenizer: PreTrainedTokenizerBase) -> None:
    """Give a tokenizer for translation the template of its source language, as each of its own calls does first."""
    if hasattr(tokenizer, "_switch_to_input_mode"):
        tokenizer._switch_to_input_mode()


def tokenizer_config(name: str, **hub_options: Any) -> dict[str, Any]:
    from transformers.models.auto.tokenization_auto import get_tokenizer_config

    return get_tokenizer_config(name, **hub_options)


def strategies(tokenizer: PreTrainedTokenizerBase, **options: Any) -> tuple[str, str, int | None]:
    """The padding, the truncation and the length that transformers makes of a call's options."""
    padding, truncation, max_length, _ = tokenizer._get_padding_truncation_strategies(**options)
    return padding.value, truncation.value, max_length


def warn_too_long(tokenizer: PreTrainedTokenizerBase, length: int) -> None:
    tokenizer._eventual_warn_about_too_long_sequence(range(length), None, True)  # type: ignore[arg-type]


def batch_encoding(kind: type[BatchEncoding], data: dict[str, Any], rows: Any, n_sequences: int | None) -> Any:
    # The constructor copies the dictionary item by item, which takes longer than encoding a sentence.
    result = object.__new__(kind)
    result.data = data
    result._encodings = rows
    result._n_sequences = n_sequences
    return result


# Chat templates. transformers 5.16 hands a template its data as it comes.

REASONING_FIELDS = ("reasoning_content", "thinking", "reasoning")  # of a message


def chat_environment(source: str) -> Any:
    """The Jinja sandbox that transformers runs this template in."""
    return chat_template_utils._compile_jinja_template(source).environment


def is_generation_block(call_block: Any) -> bool:
    return getattr(call_block.call.node, "name", None) == "_generation_support"


def template_data(value: Any) -> Any:
    """In JSON's types alone, since a template could call the methods of other objects."""
    plain = getattr(chat_template_utils, "_plain_template_data", None)
    return plain(value) if plain else value


def template_message(message: Any) -> Any:
    """A copy without its empty fields, and with its reasoning under each name that templates read."""
    message = template_data(message)
    if not isinstance(message, dict):
        return message
    chat = [{name: value for name, value in message.items() if value is not None}]
    return getattr(chat_template_utils, "_alias_reasoning_fields", list)(chat)[0]


def continued_chat(source: str, messages: list[Any], field: bool | str, variables: dict[str, Any]) -> str:
    """The text of a chat whose last message is left open."""
    variables = {name: value for name, value in variables.items() if name != "strftime_now"}
    variables |= {"chat_template": source, "continue_final_message": field}
    return chat_template_utils.render_jinja_template([messages], **variables)[0][0]


# Configs

OUTPUT_ATTENTIONS = "_output_attentions"  # The attribute behind a config's `output_attentions`.
IMPLEMENTATIONS = ("attn_implementation", "experts_implementation")


def declare_sub_config(kind: Any, name: str) -> None:
    """Tell transformers that the field `name` of a config class holds a config of any class, or None."""
    from transformers import AutoConfig, configuration_utils

    if spec := getattr(configuration_utils, "SubConfigSpec", None):
        kind.sub_configs_defaults = {name: spec(AutoConfig, model_type="bert", optional=True)}
    else:  # before transformers 5.20
        kind.sub_configs = {name: AutoConfig}


def is_initialized(config: PreTrainedConfig) -> bool:
    return "_name_or_path" in vars(config)  # `__post_init__` sets it


def implementations(config: PreTrainedConfig) -> dict[str, Any]:
    """The attention and experts code that a config asks for, as arguments of a config's constructor."""
    return {name: getattr(config, f"_{name}") for name in IMPLEMENTATIONS}


def set_implementations(config: PreTrainedConfig, arguments: dict[str, Any]) -> None:
    for name in IMPLEMENTATIONS:
        setattr(config, f"_{name}", arguments[name])


# Models

# What stock models call their cache, as an argument and in their output. They ignore a name that they do not know.
CACHE = "cache" if [int(part) for part in __version__.split(".")[:2]] >= [5, 24] else "past_key_values"


def with_cache_as(name: str, arguments: dict[str, Any]) -> dict[str, Any]:
    """The arguments, with a cache that came by either name under `name`."""
    names = ("cache", "past_key_values")
    given = {each: value for each, value in arguments.items() if each not in names or value is not None}
    if all(each in given for each in names):
        raise ValueError("cache and past_key_values are two names for one argument. Give one of them.")
    return {name if each in names else each: value for each, value in given.items()}


def names_cache_as_stock(forward: Any) -> Any:
    """Have a `forward` with the argument `cache` take the older name too, and show `generate` the one it looks for."""
    from torch.compiler import is_compiling

    @wraps(forward)
    def renamed(*args: Any, **kwargs: Any) -> Any:
        # transformers' model tests ask for this warning. It would break a compiled graph.
        if CACHE == "cache" and "past_key_values" in kwargs and not is_compiling():
            warnings.warn("`past_key_values` is deprecated. Use `cache`.", FutureWarning, stacklevel=2)
        return forward(*args, **with_cache_as("cache", kwargs))

    signature = inspect.signature(forward)
    shown = dict(signature.parameters)
    shown.setdefault(CACHE, inspect.Parameter(CACHE, inspect.Parameter.KEYWORD_ONLY, default=None))
    vars(renamed)["__signature__"] = signature.replace(parameters=sorted(shown.values(), key=lambda each: each.kind))
    return renamed


def class_for(auto_class: Any, config: PreTrainedConfig) -> Any:
    """The model class that `auto_class` builds from `config`, or None."""
    found = auto_class._model_mapping.get(type(config), None)
    return found[0] if isinstance(found, tuple | list) else found


def name_causal_class(model_type: str, name: str) -> None:
    """Trainer's label smoothing shifts the labels only for classes named so. Others learn to copy their input."""
    from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

    MODEL_FOR_CAUSAL_LM_MAPPING_NAMES[model_type] = name


def _trainer_steps(column: str) -> Iterator[dict[str, Any]]:
    """The local variables of each Trainer that is computing the loss of a batch with `column`.

    Trainer tells a model nothing of such a step, so its frame is read. Under DataParallel that is in another thread.
    """
    for top in sys._current_frames().values():
        for frame, _ in traceback.walk_stack(top):
            is_step = frame.f_code.co_name == "compute_loss" and frame.f_globals["__name__"] == "transformers.trainer"
            if is_step and column in frame.f_locals["inputs"]:
                yield frame.f_locals


def trainer_settings_without_labels(column: str) -> list[str]:
    """The settings that a Trainer ignores in its current step, whose batch has `column` but none named `labels`."""
    for step in _trainer_steps(column):  # For smoothing, it has taken the labels out of the inputs.
        if step["inputs"].get("labels", step.get("labels")) is None:
            args, idle = step["self"].args, {"gradient_accumulation_steps": 1, "label_smoothing_factor": 0}
            if args.world_size > 1 or args.n_gpu > 1:
                idle["average_tokens_across_devices"] = False
            return [name for name, value in idle.items() if getattr(args, name) != value]
    return []


def trainer_smooths(column: str) -> bool:
    """Whether a Trainer smooths labels in its current step, whose batch has `column`."""
    return any(step["self"].args.label_smoothing_factor for step in _trainer_steps(column))


def uses_standard_cache(model_class: Any) -> bool:
    return model_class._supports_default_dynamic_cache()


def mark_initialized(model: nn.Module) -> None:
    """Keep `post_init` of a model around this one from drawing its weights again."""
    for module in model.modules():
        vars(module)["_is_hf_initialized"] = True


def follow_implementation(outer: PreTrainedModel, inner: PreTrainedModel) -> None:
    """Have `outer` report how `inner` runs. The public setters would write the choice back into `inner`."""
    outer.config._attn_implementation_internal = inner.config._attn_implementation
    outer._can_compile_fullgraph = inner._can_compile_fullgraph


def pass_on_declarations(holder: nn.Module, model: PreTrainedModel, prefix: str) -> None:
    """Repeat on `holder` what its child `prefix` declares, since `post_init` asks only a model's direct children."""
    tied = {f"{prefix}.{target}": f"{prefix}.{source}" for target, source in model.all_tied_weights_keys.items()}
    vars(holder)["all_tied_weights_keys"] = tied
    for name, value in vars(model).items():
        if name.startswith(("_keep_in_fp32", "_keys_to_ignore_on_load", "_no_split", "_skip_keys")):
            setattr(holder, name, value)
        elif name in ("_tp_plan", "_ep_plan", "_pp_plan", "_fsdp_plan"):
            setattr(holder, name, {f"{prefix}.{key}": style for key, style in value.items()})
        elif name == "_keys_to_ignore_on_save":
            setattr(holder, name, {f"{prefix}.{key}" for key in value})


def pass_on_loading(outer: PreTrainedModel, inner: PreTrainedModel, prefix: str) -> None:
    """Repeat on `outer` what `from_pretrained` noted on `inner`. peft, Trainer, pipelines and saving look there."""
    for name, value in vars(inner).items():
        if name == "hf_device_map":
            vars(outer)[name] = {f"{prefix}{key}".rstrip("."): device for key, device in value.items()}
        elif name.startswith(("hf_", "is_loaded_in_", "is_quantized", "quantization_")) or "_serializable" in name:
            vars(outer)[name] = value


_HOOK_KEY = -1  # torch's own keys count up from 0, anew in each process.


def has_last_forward_hook(module: nn.Module) -> bool:
    return list(module._forward_hooks)[-1:] == [_HOOK_KEY]


def set_last_forward_hook(module: Any, hook: Any) -> None:
    """Have `module` run `hook` after all its other forward hooks. torch has no public way to see or order them."""
    module._forward_hooks[_HOOK_KEY] = hook
    module._forward_hooks.move_to_end(_HOOK_KEY)


def compiled_like(model: Any, part: nn.Module) -> Any:
    """A `part` of `model`, compiled in the same way if `torch.compile(model)` or `model.compile()` was called."""
    if part is getattr(model, "_orig_mod", model):
        return model
    if hasattr(model, "_orig_mod"):
        return model.dynamo_ctx(part)
    in_place = getattr(model, "_compiled_call_impl", None)
    compiler = in_place and inspect.getclosurevars(in_place).nonlocals.get("self")
    return compiler(part) if compiler else part


def offloaded_weights(module: nn.Module) -> Any:
    """Where accelerate keeps the tensors of a module that holds only their shapes, by name. Otherwise empty."""
    hook = getattr(module, "_hf_hook", None)
    return hook.weights_map if hook is not None and getattr(hook, "offload", False) else {}


def replace_offloaded(module: Any, name: str, values: Tensor) -> None:
    module._hf_hook.weights_map = ChainMap({name: values}, module._hf_hook.weights_map)


def execution_device(module: Any) -> Any:
    """Where a module with a `weight` computes, even if that is offloaded."""
    device = getattr(getattr(module, "_hf_hook", None), "execution_device", None)
    return module.weight.device if device is None else device


class AdjustsProcessors:
    """Goes before `GenerationMixin`. No public hook sees the settings once `generate` has settled the length limit."""

    def _adjust_processors(self, processors: Any, settings: Any) -> None:
        raise NotImplementedError

    def _get_logits_processor(self, generation_config: Any, *args: Any, **kwargs: Any) -> Any:
        processors = super()._get_logits_processor(generation_config, *args, **kwargs)  # type: ignore[misc]
        self._adjust_processors(processors, generation_config)
        return processors


class StepsOfBackbone:
    """Goes before `GenerationMixin`. Families override these steps, as Qwen 3.5 does to number an image's positions."""

    @property
    def _stock(self) -> Any:
        raise NotImplementedError

    def _prepare_position_ids_for_generation(self, *args: Any, **kwargs: Any) -> Any:
        return self._stock._prepare_position_ids_for_generation(*args, **kwargs)

    def _prepare_cache_for_generation(self, *args: Any, **kwargs: Any) -> Any:
        return self._stock._prepare_cache_for_generation(*args, **kwargs)

    def _update_model_kwargs_for_generation(self, *args: Any, **kwargs: Any) -> Any:
        return self._stock._update_model_kwargs_for_generation(*args, **kwargs)
