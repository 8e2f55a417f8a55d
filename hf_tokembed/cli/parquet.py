"""Parquet from rows that need not agree on their columns or types, as JSON rows and separate files do not."""

import json
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from hf_tokembed.cli.terminal import note
from hf_tokembed.cli.values import JSON, json_array, values_of
from hf_tokembed.data.columns import WITHOUT_VIEWS, columns_of
from hf_tokembed.spans.records import SPANS_TYPE

Footer = dict[bytes, str]  # what a file says of itself, outside its schema

_MOST_LATE_FIELDS = 256
_FEATURES = b"huggingface"


class ParquetFile:
    """Rows that do not fit the schema start a part of their own, and `finish` joins the parts under types that hold
    every value exactly. With one schema nothing is copied.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.parts: dict[Path, pa.Schema] = {}
        self.writer: pq.ParquetWriter | None = None

    def write(self, table: pa.Table) -> None:
        if self.writer is not None and _is_within(table.schema, self.writer.schema):
            table = _under(self.writer.schema, table)
        else:
            self.close()
            part = self.path.with_name(f"piece-{len(self.parts)}")
            self.parts[part], self.writer = table.schema, _writer(part, table.schema)
        if len(table):  # `datasets` cannot read a group of no rows
            self.writer.write_table(table)

    def close(self) -> None:
        if self.writer is not None:
            self.writer.close()

    def finish(self, spans_columns: Container[str] = (), footer: Footer | None = None) -> pa.Schema:
        assert self.writer is not None
        self.writer.add_key_value_metadata(footer or {})
        self.writer.close()
        (first, own), *others = self.parts.items()
        schema = with_span_types(common_schema(self.parts) if others else own, spans_columns)
        if others or schema != own:
            join(self.parts, schema, self.path, footer)
        else:
            first.rename(self.path)
        return schema


def with_span_types(schema: pa.Schema, spans_columns: Container[str]) -> pa.Schema:
    """A column that has ended without any span gets the usual type, so that it can be loaded with other outputs."""
    for index, field in enumerate(schema):
        if field.name in spans_columns and field.type in (pa.list_(pa.null()), pa.large_list(pa.null())):
            schema = schema.set(index, field.with_type(SPANS_TYPE))
    return schema


def note_json_columns(schema: pa.Schema) -> None:
    if names := {field.name: None for field in schema if field.type == JSON}:
        note(f"No other Parquet type fits the values of {', '.join(map(repr, names))}, so they are JSON text.")


def join(parts: Iterable[Path], schema: pa.Schema, path: Path, footer: Footer | None) -> None:
    with _writer(path, schema) as whole:
        whole.add_key_value_metadata(footer or {})
        for part in parts:
            for table in _row_groups(part):
                whole.write_table(_under(schema, table))


def common_schema(parts: dict[Path, pa.Schema]) -> pa.Schema:
    names = dict.fromkeys(name for schema in parts.values() for name in schema.names)
    return pa.schema({name: _common_type(parts, name) for name in names}, _common_features(parts.values()))


def features_in(schema: pa.Schema) -> dict[str, Any] | None:
    """What `datasets` knows of each column, if it wrote the file."""
    return json.loads((schema.metadata or {}).get(_FEATURES, "{}")).get("info", {}).get("features")


def _common_features(schemas: Iterable[pa.Schema]) -> dict[bytes, str] | None:
    """Those that the files agree on."""
    features: dict[str, object] = {}
    for schema in schemas:
        if (saved := features_in(schema)) is not None:
            for name in schema.names:
                if features.setdefault(name, saved.get(name)) != saved.get(name):
                    features[name] = None
    agreed = {name: feature for name, feature in features.items() if feature}
    return {_FEATURES: json.dumps({"info": {"features": agreed}})} if features else None


def _common_type(parts: dict[Path, pa.Schema], name: str) -> pa.DataType:
    types = {part: schema.field(name).type for part, schema in parts.items() if name in schema.names}
    kinds = list(dict.fromkeys(kind for kind in types.values() if kind != pa.null())) or [pa.null()]
    if len(kinds) == 1:
        return kinds[0]
    with suppress(pa.ArrowException):
        schemas = [pa.schema({name: _plain(kind)}) for kind in kinds]
        common = pa.unify_schemas(schemas, promote_options="permissive")[0].type
        # Otherwise keys that each row has for itself would make the output quadratic.
        is_dense = _fields(common) <= max(map(_fields, kinds)) + _MOST_LATE_FIELDS
        if is_dense and ("decimal" in str(common) or "decimal" not in str(kinds)):  # a float would round it
            for part in (part for part, kind in types.items() if kind != common):
                for table in _row_groups(part):
                    table[name].cast(common)  # raises where it would round
            return common
    return JSON


def _plain(kind: pa.DataType) -> pa.DataType:
    """Without the ways of storing values that Arrow does not unify."""
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return WITHOUT_VIEWS.get(kind, kind)


def _fields(kind: pa.DataType) -> int:
    return 1 + sum(_fields(kind.field(index).type) for index in range(kind.num_fields))


def _is_within(schema: pa.Schema, wider: pa.Schema) -> bool:
    with suppress(pa.ArrowException):
        return schema.metadata in (None, {}, wider.metadata) and pa.unify_schemas([wider, schema]) == wider
    return False


def _under(schema: pa.Schema, table: pa.Table) -> pa.Table:
    def column(field: pa.Field) -> pa.Array | pa.ChunkedArray:
        values = own.get(field.name)
        if values is None or values.type == pa.null():
            return pa.nulls(len(table), field.type)
        if values.type == field.type:
            return values
        return json_array(values_of(values)) if field.type == JSON else values.cast(field.type)

    own = columns_of(table)
    try:
        return pa.table(list(map(column, schema)), schema=schema)
    except TypeError as error:
        raise ValueError(f"a column's type differs between files, and {error}. Leave it out with --drop.") from None


def _row_groups(path: Path) -> Iterator[pa.Table]:
    try:
        with pq.ParquetFile(path) as file:
            yield from map(file.read_row_group, range(file.num_row_groups))
    except (pa.ArrowInvalid, OSError) as error:
        raise ValueError(f"{path} cannot be read back ({error}). Delete it, and run the command again.") from None


def _writer(path: Path, schema: pa.Schema) -> pq.ParquetWriter:
    # For lists of tokens, statistics and dictionaries take a third of the time. Quick zstd wins the size back.
    flat = [field.name for field in schema if not field.type.num_fields]
    try:
        return pq.ParquetWriter(
            path, schema, write_statistics=flat, use_dictionary=flat, compression="zstd", compression_level=-1
        )
    except pa.ArrowNotImplementedError as error:
        raise ValueError(
            f"Parquet cannot hold one of the columns ({error}). Write to .jsonl, or leave it out with --drop."
        ) from None
