"""A translation model's template names a language: `code A </s>` for NLLB and mBART-50, `A </s> code` for mBART."""

import re
from dataclasses import replace

from hf_tokembed.tokenization.engine.spec import Slot, Spec

_CODE = re.compile(r"[a-z]{3}_[A-Z][a-z]{3}|[a-z]{2}_[A-Z]{2}|__[a-z]{2,3}__")  # NLLB's, mBART's and M2M's


def language_of(spec: Spec) -> str | None:
    """The token in the template's place for a language, if it has one. Users may add codes of any spelling."""
    tokens = [slot.token for slot in spec.template.single if slot.is_second is None]
    others = [token for token in tokens if token not in ("<s>", "</s>")]
    has_place = len(tokens) == 2 and len(others) == 1
    return others[0] if has_place and any(map(_CODE.fullmatch, spec.added_ids)) else None


def in_language(spec: Spec, code: str | None) -> Spec:
    """`spec` itself if nothing changes. Translation scripts name languages to every tokenizer, even one without any."""
    if code is None or (old := language_of(spec)) in (None, code):
        return spec
    if (id := spec.added_ids.get(code)) is None:
        codes = list(filter(_CODE.fullmatch, spec.added_ids))
        example = next((each for each in codes if each.startswith(str(code)[:2])), codes[0])
        raise ValueError(
            f"{code!r:.60} is not one of this tokenizer's language codes. Give one such as {example!r}, or for a new "
            "language add its code with add_tokens(code, special_tokens=True)."
        )

    def swapped(slots: tuple[Slot, ...]) -> tuple[Slot, ...]:
        return tuple(slot._replace(token=code, id=id) if slot.token == old else slot for slot in slots)

    template = spec.template
    return replace(spec, template=replace(template, single=swapped(template.single), pair=swapped(template.pair)))
