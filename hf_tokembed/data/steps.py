"""sentence-transformers' modules in one form, whether they are in a checkpoint's files or in a live model."""

import io
import json
import pickle
import posixpath
from dataclasses import dataclass, field
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from hf_tokembed.data.reader import evaluating
from hf_tokembed.models import recipe_files

SENTENCE = "sentence_embedding"
_LIBRARY = "sentence_transformers."
# Its poolings, by our names.
_MODES = {"mean": "mean", "max": "max", "cls": "first", "lasttoken": "last", "mean_sqrt_len_tokens": "root"}
# Older folders have a switch for each pooling.
_SWITCHES = {
    "cls_token": "cls",
    "max_tokens": "max",
    "mean_tokens": "mean",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean_tokens": "weightedmean",
    "lasttoken": "lasttoken",
}
# The settings of a Transformer that only calls a tokenizer and a model.
_PLAIN = {
    "transformer_task": "feature-extraction",
    "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
    "module_output_name": "token_embeddings",
}
_FOR_TASKS = ("query_length", "document_length", "query_expansion")  # `encode` reads these only if given a task
# Those that the recipe follows, or that `encode` does not depend on.
_HARMLESS = ("max_seq_length", "do_lower_case", "unpad_inputs", *_FOR_TASKS)


@dataclass(frozen=True)
class Step:
    type: str  # its class, with the package
    settings: dict[str, Any]
    weights: dict[str, Tensor] = field(default_factory=dict)  # of a saved one
    module: nn.Module | None = None  # a live one

    @property
    def kind(self) -> str | None:
        """The name of one of the library's own classes. Any other, their subclasses too, may do anything."""
        return self.type.rpartition(".")[2] if self.type.startswith(_LIBRARY) else None

    @property
    def name(self) -> str:
        setting = f", set to {' and '.join(map(repr, self._modes))}" if self.kind == "Pooling" else ""
        return f"its {self.type.rpartition('.')[2]} module{setting}"

    @property
    def reads_plain_text(self) -> bool:
        """With no chat template, and no arguments of its own for the tokenizer or the model."""
        chosen = {key: value for key, value in self.settings.items() if value and key not in _HARMLESS}
        return self.kind == "Transformer" and _PLAIN | chosen == _PLAIN

    @property
    def may_depend_on_task(self) -> bool:
        return self.kind in (None, "Router") or any(self.settings.get(key) for key in _FOR_TASKS)

    @property
    def mode(self) -> str | None:
        """Our name for the way that it pools, if it pools in one way that we have."""
        return _MODES.get(self._modes[0]) if self.kind == "Pooling" and len(self._modes) == 1 else None

    @property
    def _modes(self) -> list[str]:
        switched = [mode for key, mode in _SWITCHES.items() if self.settings.get(f"pooling_mode_{key}")]
        modes = self.settings.get("pooling_mode") or switched or "mean"
        return [modes] if isinstance(modes, str) else list(modes)

    @property
    def maps_vectors(self) -> bool:
        """Whether it only maps a pooled vector to another, as `run` does."""
        keys = {self.settings.get(f"module_{side}_name") or SENTENCE for side in ("input", "output")}
        can_run = self.module is not None or self._activation is not None
        return self.kind in ("Dense", "Dropout", "LayerNorm", "Normalize") and keys == {SENTENCE} and can_run

    @property
    def _activation(self) -> Any:
        """Only torch's own are taken from a file."""
        package, _, name = self.settings.get("activation_function", "torch.nn.Tanh").rpartition(".")
        return getattr(nn, name, None) if package.startswith("torch.nn") else None

    def run(self, vectors: Tensor) -> Tensor:
        """May overwrite `vectors`."""
        weights = self.weights
        if self.kind == "Normalize":
            return nn.functional.normalize(vectors, dim=1, out=vectors)
        if self.module is not None:
            with evaluating(self.module):
                return self.module({SENTENCE: vectors.to(next(self.module.parameters(), vectors))})[SENTENCE].float()
        vectors = vectors.float()
        if self.kind == "LayerNorm":
            return nn.functional.layer_norm(vectors, vectors.shape[1:], weights["norm.weight"], weights["norm.bias"])
        if self.kind == "Dense":
            found = self._activation()(
                nn.functional.linear(vectors, weights["linear.weight"], weights.get("linear.bias"))
            )
            if self.settings.get("use_residual"):
                found += vectors @ weights["residual.weight"].T if "residual.weight" in weights else vectors
            return found
        return vectors


def live_steps(model: Any) -> list[Step]:
    steps = []
    for module in model.children():
        kind = f"{type(module).__module__}.{type(module).__name__}"
        settings = module.get_config_dict() if kind.startswith(_LIBRARY) else {}
        steps.append(Step(kind, settings, module=module))
    if steps[0].kind == "Transformer":
        steps[0].settings["max_seq_length"] = model.max_seq_length
    return steps


def saved_steps(model: Any) -> tuple[list[Step], dict[str, Any]]:
    """Those of a transformers model's checkpoint, if it has any, and the settings of the whole."""
    files = recipe_files.recipe_files(model)

    def settings_in(*paths: str) -> dict[str, Any]:
        return next((dict(json.loads(files[path])) for path in paths if path in files), {})

    def later_step(kind: str, folder: str) -> Step:
        safe, pickled = (files.get(posixpath.join(folder, name)) for name in recipe_files.WEIGHTS)
        step = Step(kind, settings_in(posixpath.join(folder, "config.json")))
        if step.kind in ("Pooling", "Dense") and not step.settings:
            raise ValueError(f"{folder} has no config.json")
        if step.kind in ("Dense", "LayerNorm"):
            if not (safe or pickled):
                raise ValueError(f"{folder} has no weights")
            weights = (
                safetensors.torch.load(safe)
                if safe
                else torch.load(io.BytesIO(pickled or b""), "cpu", weights_only=True)
            )
            step.weights.update({name: tensor.float() for name, tensor in weights.items()})
        return step

    try:
        settings = settings_in(recipe_files.MODEL_SETTINGS)
        # The library too passes over the modules of a reranker or a sparse encoder.
        if not files or settings.get("model_type", "SentenceTransformer") != "SentenceTransformer":
            return [], {}
        first, *later = json.loads(files[recipe_files.MODULES])
        steps = [Step(first["type"], settings_in(*recipe_files.TRANSFORMER_SETTINGS))]
        return steps + [later_step(module["type"], module["path"]) for module in later], settings
    except (TypeError, ValueError, RuntimeError, pickle.UnpicklingError, safetensors.SafetensorError) as error:
        raise OSError(f"One of its sentence-transformers files is damaged: {error}") from error
