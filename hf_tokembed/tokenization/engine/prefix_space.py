"""`add_prefix_space`: the space before a text, which byte-level and SentencePiece vocabularies spell into its word."""

from dataclasses import replace
from typing import Any

from hf_tokembed.tokenization.engine.document import Json, library_spec, library_steps, steps_in
from hf_tokembed.tokenization.engine.pieces import LibraryPieces, without_model
from hf_tokembed.tokenization.engine.spec import Spec


def lacks_prefix_space(spec: Spec) -> bool:
    """Whether a word on its own gets other pieces than after a space, so that split words run together."""
    if not (isinstance(spec.pieces, LibraryPieces) and spec.pieces.kind in ("BPE", "Unigram")):
        return False
    steps = without_model(library_steps(spec))
    return _spelling(steps, "a a") != 2 * _spelling(steps, "a")


def with_prefix_space(spec: Spec, wanted: bool) -> Spec:
    """`spec` with that space or without it, as far as its pre-tokenizer decides that."""
    if lacks_prefix_space(spec) != wanted:
        return spec
    assert isinstance(spec.pieces, LibraryPieces)
    steps = library_steps(spec)
    splitters = steps_in(steps["pre_tokenizer"], "pretokenizers")
    first: Json = splitters[0] if splitters else {"type": None}
    if first["type"] == "ByteLevel":
        for step in (first, *steps_in(steps["post_processor"], "processors")):
            if step is first or step["type"] == "RobertaProcessing":
                step["add_prefix_space"] = wanted
    elif first["type"] == "Metaspace":
        first["prepend_scheme"] = "always" if wanted else "never"
    elif wanted:
        # A later ByteLevel step would put a space before every piece that the steps before it have split off.
        space = _spelling(without_model(steps | {"pre_tokenizer": None}), "a a")[-2]
        prefix = {"type": "Metaspace", "replacement": space, "prepend_scheme": "always", "split": False}
        steps["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": [prefix, *splitters]}
    changed = library_spec(spec.pieces, steps)
    return replace(spec, model=changed.model, template=changed.template)


def _spelling(steps: Any, text: str) -> str:
    """The text as the model gets it."""
    text = steps.normalizer.normalize_str(text) if steps.normalizer else text
    return "".join(word for word, _ in steps.pre_tokenizer.pre_tokenize_str(text)) if steps.pre_tokenizer else text
