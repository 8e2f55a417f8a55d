"""Every column that a call can give. The core writes their values, and all else about them is here."""

from typing import Literal, NamedTuple

import pyarrow as pa

from hf_tokembed.spans.records import IGNORED

NOTHING = -1  # no word, no sequence or no span, in an array


class Column(NamedTuple):
    name: str
    per: Literal["token", "span", "row"] = "token"  # what a row has one item for
    width: int = 0  # the numbers in an item, or 0 if it is a plain number
    type: pa.DataType = pa.int64()  # of a number in Arrow. `datasets` narrows by name, but not in a table it is handed
    padding: int = 0  # for `input_ids` and `token_type_ids`, the tokenizer has its own
    moves: bool = False  # an item is a token position or starts with two, which move with tokens put before them

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one item."""
        return (self.width,) if self.width else ()

    @property
    def listed_padding(self) -> int | tuple[int, ...] | None:
        """As an item of a list of tokens, where stock has None for no word and a tuple for offsets."""
        return (self.padding,) * self.width or (None if self.padding == NOTHING else self.padding)


COLUMNS = {
    column.name: column
    for column in (
        Column("input_ids", type=pa.int32()),
        Column("token_type_ids", type=pa.int8()),
        Column("attention_mask", type=pa.int8()),
        Column("special_tokens_mask", type=pa.int8(), padding=1),
        Column("offset_mapping", width=2),
        Column("segment_ids"),
        Column("tag_spans", "span", width=3, padding=NOTHING, moves=True),
        Column("length", "row"),
        Column("overflow_to_sample_mapping", "row"),
        Column("labels", padding=IGNORED),
        Column("target_spans", "span", width=2, padding=NOTHING, moves=True),
        Column("span_labels", "span", padding=IGNORED),
        Column("start_positions", "row", moves=True),
        Column("end_positions", "row", moves=True),
        # A result gives these only through its methods, and jobs read them from the core's rows.
        Column("word_ids", padding=NOTHING),
        Column("sequence_ids", padding=NOTHING),
        Column("token_index", padding=NOTHING),
    )
}
