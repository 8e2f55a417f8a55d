"""Tries a tiny random model of every type in the installed transformers that has a vocabulary.

    python scripts/checks/every_model.py [TYPE ...]

A type works if it gives its checkpoint's output on plain text, responds to a tag, saves and loads equal with all its
parts, opens without its head, embeds, and generates the same with a cache as without. Otherwise it must be refused by
name. The exit status is 1 if any type does neither. Nothing is downloaded.
"""

import os

os.environ["HF_HUB_OFFLINE"] = "1"

import gc
import sys
import tempfile
import time
import traceback
import warnings
from collections import defaultdict
from pathlib import Path

import datasets
import torch
import transformers

import hf_tokembed as te

sys.path.insert(0, str(Path(__file__).parents[2] / "tests" / "models"))
import tiny_types


def described(error: Exception) -> str:
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {' '.join(str(error).split()):.200} ({Path(place.filename).name}:{place.lineno})"


def refusal(names: list[str], error: Exception) -> str | None:
    """The reason, if `error` begins with one of the model's `names`."""
    name, _, reason = str(error).partition(" ")
    return reason.removeprefix("cannot be a backbone: ").split(". ")[0] if name.strip("'") in names else None


def outcome(kind: str, folder: Path) -> tuple[str, str] | None:
    """What becomes of a type, and why. None for one without a vocabulary."""
    try:
        config = transformers.CONFIG_MAPPING[kind]()
        if "vocab_size" not in repr(config.to_dict()).replace("type_vocab_size", ""):
            return None
        try:
            te.TokEmbedConfig(text_config=config)
        except ValueError as error:
            if reason := refusal([config.model_type], error):
                return "refused", reason
        stock = tiny_types.tiny_checkpoint(kind, folder / "stock")
    except Exception as error:
        return "not built", described(error)
    head = tiny_types.head_for(stock)
    try:
        try:
            if excuse := tiny_types.check_backbone(stock, head, folder / "ours"):
                return "works but for generation", excuse
        except (TypeError, ValueError) as error:
            if (reason := refusal([kind, type(stock).__name__], error)) is None:
                raise
            if not reason.startswith(("generates", "attends")):  # Those are the causal head's own refusals.
                return "refused", reason
            body = transformers.AutoModel.from_pretrained(stock.name_or_path)
            tiny_types.check_backbone(body, te.TokEmbedModel, folder / "body")
            return "works but for generation", reason
    except Exception as error:
        return "FAILED", described(error)
    return "works", "composite" if config.get_text_config() is not config else ""


def main(kinds: list[str]) -> bool:
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    transformers.logging.disable_progress_bar()
    datasets.disable_progress_bars()
    torch.set_num_threads(1)
    found = defaultdict(list)
    for kind in kinds or sorted(set(transformers.CONFIG_MAPPING.keys()) - {"tokembed"}):
        gc.freeze()  # Loading and saving collect garbage, which would walk every module imported so far.
        with tempfile.TemporaryDirectory() as folder:
            if tiny_types.auto_class(kind) and (result := outcome(kind, Path(folder))):
                print(f"{kind}: {': '.join(filter(None, result))}", flush=True)
                found[result[0]].append(kind)
    print(f"\ntransformers {transformers.__version__}, {time.process_time() / 60:.1f} CPU minutes")
    for result, names in sorted(found.items()):
        print(f"{len(names):4} {result}" + ("" if result in ("works", "refused") else f": {', '.join(names)}"))
    return "FAILED" in found


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
