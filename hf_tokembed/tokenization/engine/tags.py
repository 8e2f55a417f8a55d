"""Declares tags in a `Spec`."""

from collections.abc import Iterable
from dataclasses import replace

from hf_tokembed.spans.names import tag_names
from hf_tokembed.tokenization.engine.spec import Added, Spec, Tag


def with_tags(spec: Spec, names: str | Iterable[str]) -> Spec:
    declared = {tag.name for tag in spec.tags}
    new = [name for name in tag_names(names) if name not in declared]
    tokens = [token for name in new for token in (f"<{name}>", f"</{name}>")]
    in_template = {slot.token for slot in spec.template.pair}
    for token in tokens:
        if token in in_template or token == spec.model.unknown:
            raise ValueError(f"{token} is one of the tokenizer's own special tokens. Give the tag another name.")
    spec, _ = spec.with_tokens(map(Added, tokens))
    tags = (Tag(name, spec.added_ids[f"<{name}>"], spec.added_ids[f"</{name}>"]) for name in new)
    return replace(spec, tags=(*spec.tags, *tags))
