"""What parts one segment from the next. The core's `segment_ids` and the layer both count by this."""

from typing import NamedTuple

from hf_tokembed.tokenization.engine.spec import Template


class Boundary(NamedTuple):
    """A token's segment is the number of `id` tokens before it, divided by `width` and rounded down."""

    id: int | None
    width: int = 1
    in_template: bool = False  # it stands between the texts of a pair, so the ids alone tell them apart


def boundary_in(template: Template, separator: int | None, end: int | None) -> Boundary:
    """`separator` and `end` are the ids of the tokenizer's `sep_token` and `eos_token`."""
    first, second = (at for at, slot in enumerate(template.pair) if slot.is_second is not None)
    between = [slot.id for slot in template.pair[first + 1 : second]]
    # A lone text's whole row must lie in segment 0. OPT's end token also starts it, and XLNet's separator is not last.
    early = [slot.id for slot in template.single[:-1]]
    for id in (separator, end):
        if id is not None and between.count(id) > early.count(id):
            return Boundary(id, between.count(id), in_template=True)
    return Boundary(None if separator in early else separator)
