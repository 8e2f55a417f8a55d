"""The arguments of `hf-tokembed`.

Importing the package takes seconds. So this file is also installed as a top-level module, and imports the package only
once the arguments are known to be good: `--help` and usage errors do not wait for it.
"""

import codecs
import gc
import glob
import inspect
import logging
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

app = typer.Typer(
    help="Tokenize, embed and inspect your own files.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
_is_whole_process = False  # and not called from a program that goes on


def _expand(patterns: list[str]) -> list[str]:
    paths = []
    for pattern in patterns:
        # A name such as "notes[1].csv" is a file before it is a pattern.
        found = [pattern] if pattern == "-" or Path(pattern).exists() else sorted(glob.glob(pattern, recursive=True))
        if not found:
            raise typer.BadParameter(f"no file matches {pattern!r}.")
        paths += found
    return paths


def _is_folder(output: str) -> bool:
    return output.endswith(("/", os.sep))


def _output(*suffixes: str) -> Any:
    endings = f"{', '.join(suffixes[:-1])} or {suffixes[-1]}"

    def check(name: str) -> str:
        if not (name.lower().endswith(suffixes) or _is_folder(name)):
            raise typer.BadParameter(f"{name!r} must end in {endings}, or in / for a folder of shards.")
        return name

    described = f"A {endings} file, or FOLDER/ for Parquet shards."
    return Option("--output", "-o", metavar="OUT", callback=check, help=described)


def _names(values: list[str] | None) -> list[str]:
    return [name.strip() for value in values or [] for name in value.split(",") if name.strip()]


def _encoding(name: str | None) -> str | None:
    if name is None:
        return None
    try:
        "".encode(name)
        return codecs.lookup(name).name
    except LookupError:
        raise typer.BadParameter(f"{name!r} is not a text encoding. Try windows-1252, utf-16 or gbk.") from None


def _delimiter(value: str | None) -> str | None:
    value = "\t" if value in ("tab", "\\t") else value
    if value is not None and (len(value) != 1 or value in '"\r\n'):
        raise typer.BadParameter(f"{value!r} cannot separate cells. Give one character, or 'tab'.")
    return value


def _cluster(address: str | None) -> str | None:
    # Ray starts a new cluster for "local", and Ray Data does not run over the ray:// client.
    if address is not None and (address in ("", "local") or "://" in address):
        raise typer.BadParameter(f"{address!r} is not a running cluster's head. Give HOST:PORT, or 'auto'.")
    return address


Model = Annotated[str, Argument(metavar="MODEL", help="A hub name or a saved folder.")]
Files = Annotated[
    list[str], Argument(metavar="FILE", callback=_expand, help="Files, folders or globs; - is standard input.")
]
Folder = Annotated[Path, Option("--output", "-o", metavar="FOLDER", file_okay=False, help="The folder to save in.")]
PairColumn = Annotated[str | None, Option(metavar="NAME", help="The column with the second text of each pair.")]
SegmentColumn = Annotated[
    list[str] | None, Option(metavar="NAME", help="The column with the next of each row's several texts. Repeatable.")
]
Keep = Annotated[list[str] | None, Option(metavar="NAME", help="Copy this column of the file's own. Repeatable.")]
WindowLength = Annotated[
    int | None, Option(metavar="N", min=1, help="Read long texts N tokens at a time. Default: the model's limit.")
]
Device = Annotated[
    str | None,
    Option(metavar="NAME", help="Where the model runs: cpu, cuda, mps, ... Default: an accelerator, if there is one."),
]
BatchSize = Annotated[
    int | None, Option(metavar="N", min=1, help="Windows in a forward pass. Default: as many as suit the device.")
]
ModelDtype = Annotated[
    Literal["float32", "float16", "bfloat16"] | None,
    Option(help="What the model computes in. Default: as it was saved."),
]
Threshold = Annotated[
    float | None,
    Option(metavar="P", min=0, max=1, help="Leave out spans that score less. Default: 0, and for a span finder 0.5."),
]
Tags = Annotated[list[str] | None, Option(metavar="A,B", callback=_names, help="Read <A>...</A> and <B> as tags.")]
BadTags = Annotated[
    Literal["error", "repair", "keep"] | None, Option(help="What to do with a stray closer or an unclosed opener.")
]
SpansColumn = Annotated[
    str | None, Option(metavar="NAME", help="The column with each row's [start, end, tag] character spans.")
]
ShardRows = Annotated[
    int | None,
    Option(metavar="N", min=1, help="The input rows per shard. Default: 10000, and for encode 100000."),
]
Resume = Annotated[bool, Option("--resume", help="Keep the folder's finished shards, and write the rest.")]
Ray = Annotated[str | None, Option(metavar="ADDRESS", callback=_cluster, help="Run on this Ray cluster.")]


def _reading_options(
    column: Annotated[
        str | None, Option(metavar="NAME", help="The text column, or a key in one: data.text. Default: 'text'.")
    ] = None,
    format: Annotated[
        Literal["text", "csv", "tsv", "json", "jsonl", "parquet", "arrow", "xlsx", "conll"] | None,
        Option(help="The files' format, when their names do not give it."),
    ] = None,
    encoding: Annotated[
        str | None,
        Option(
            metavar="NAME",
            callback=_encoding,
            help="For files that are not UTF-8 and have no byte-order mark: windows-1252, utf-16-le, ...",
        ),
    ] = None,
    delimiter: Annotated[
        str | None, Option(metavar="CHAR", callback=_delimiter, help="What separates a table's cells.")
    ] = None,
    sheet: Annotated[str | None, Option(metavar="NAME", help="The workbook's sheet to read.")] = None,
    skip_lines: Annotated[
        int | None, Option(metavar="N", min=0, help="The number of lines above the header or the first row.")
    ] = None,
    no_header: Annotated[bool, Option("--no-header", help="A table starts with data: name it column_1, ...")] = False,
    no_quotes: Annotated[bool, Option("--no-quotes", help="Quotation marks in a table are ordinary text.")] = False,
    quotes: Annotated[bool, Option("--quotes", help="A quoted cell may hold lines that look like rows.")] = False,
    keep_blank: Annotated[
        bool, Option("--keep-blank", help="Take every line for a row, even a blank or short one.")
    ] = False,
    word_column: Annotated[
        int | None, Option(metavar="N", help="The column of a CoNLL file that has the words, counted from 0.")
    ] = None,
    label_column: Annotated[
        int | None, Option(metavar="N", help="The column of a CoNLL file that has the labels, counted from 0.")
    ] = None,
) -> None:
    """The options of every command that takes FILE. They are the fields of `reading.ReadOptions`."""


def _reads_files(command: Callable[..., None]) -> Callable[..., None]:
    """Stand the shared reading options in for the command's `**reading`, since typer goes by the signature."""
    *own, _ = inspect.signature(command).parameters.values()
    shared = [p.replace(kind=p.KEYWORD_ONLY) for p in inspect.signature(_reading_options).parameters.values()]
    command.__signature__ = inspect.Signature(own + shared)  # type: ignore[attr-defined]
    command.__annotations__ = {p.name: p.annotation for p in own + shared}
    return command


def _run(command: str, arguments: dict[str, Any]) -> None:
    if all(arguments.get("reading", {}).get(name) for name in ("quotes", "no_quotes")):
        raise typer.BadParameter("give it or --no-quotes, not both.", param_hint="'--quotes'")
    if arguments.get("segment_column") and (arguments["reading"]["column"] or arguments.get("pair_column")):
        advice = "it takes the place of --column and --pair-column, so give it once for each text."
        raise typer.BadParameter(advice, param_hint="'--segment-column'")
    if "resume" in arguments and _is_folder(arguments["output"]):
        arguments["shard_rows"] = arguments["shard_rows"] or (100_000 if command == "encode" else 10_000)
    elif arguments.get("resume") or arguments.get("shard_rows"):
        raise typer.BadParameter("--resume and --shard-rows need a folder: end its name with /.", param_hint="'-o'")
    with _importing(command, arguments) if _is_whole_process else nullcontext():
        from hf_tokembed.cli.dispatch import dispatch

    raise typer.Exit(dispatch(command, arguments))


class _WithoutPandas:
    """An import hook. pyarrow would load pandas just to ask whether a list is a Series."""

    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas" and "datasets" not in sys.modules:  # which needs it, and reads label names and mixed cells
            raise ModuleNotFoundError("This command does not load pandas.", name=name)


@contextmanager
def _importing(command: str, arguments: dict[str, Any]) -> Iterator[None]:
    """Start quickly, by means that only the owner of the process may use."""
    if not (command in ("embed", "predict", "evaluate") or arguments.get("with_model") or arguments.get("ray")):
        sys.modules["torch"] = None  # type: ignore[assignment]  # transformers loads it wherever it can be found
        if not str(arguments.get("output")).lower().endswith((".jsonl", ".gz")):  # there pandas spells nanoseconds
            sys.meta_path.insert(0, _WithoutPandas())
    gc.disable()  # imports make many objects and no garbage
    logging.disable(logging.WARNING)  # or transformers says that torch is missing
    yield
    logging.disable(logging.NOTSET)
    gc.freeze()
    gc.enable()


@app.command()
@_reads_files
def encode(
    model: Model,
    files: Files,
    *,
    output: Annotated[str, _output(".parquet", ".jsonl", ".jsonl.gz", ".npy")],
    keep: Annotated[
        list[str] | None, Option(metavar="NAME", help="Copy only this column of the file's own. Repeatable.")
    ] = None,
    drop: Annotated[
        list[str] | None, Option(metavar="NAME", help="Leave this column out, even the text. Repeatable.")
    ] = None,
    pair_column: PairColumn = None,
    segment_column: SegmentColumn = None,
    truncate: Annotated[bool, Option("--truncate", help="Cut rows to the model's limit.")] = False,
    max_length: Annotated[int | None, Option(metavar="N", min=1, help="Cut rows to N tokens.")] = None,
    cut: Annotated[Literal["longest", "first", "second"], Option(help="Which text of a pair to cut.")] = "longest",
    windows: Annotated[bool, Option("--windows", help="Put what is cut off in further rows.")] = False,
    stride: Annotated[int, Option(metavar="N", min=0, help="The tokens that neighbouring windows share.")] = 0,
    pad: Annotated[bool, Option("--pad", help="Pad rows to --max-length, else to the model's limit.")] = False,
    pack: Annotated[int | None, Option(metavar="N", min=1, help="Join the texts, and cut rows of N tokens.")] = None,
    offsets: Annotated[bool, Option("--offsets", help="Add each token's range of characters.")] = False,
    byte_offsets: Annotated[bool, Option("--byte-offsets", help="Add each token's range of UTF-8 bytes.")] = False,
    no_special_tokens: Annotated[bool, Option("--no-special-tokens", help="Leave out [CLS] and [SEP].")] = False,
    no_segment_ids: Annotated[bool, Option("--no-segment-ids", help="Leave out the segment_ids column.")] = False,
    tags: Tags = None,
    bad_tags: BadTags = None,
    spans_column: SpansColumn = None,
    answers_column: Annotated[
        str | None, Option(metavar="NAME", help="The column with each row's answers, as spans or as in SQuAD.")
    ] = None,
    messages_column: Annotated[str | None, Option(metavar="NAME", help="Read chats from this column.")] = None,
    tools_column: Annotated[str | None, Option(metavar="NAME", help="The column with each chat's tools.")] = None,
    train_on: Annotated[
        Literal["assistant", "last"] | None, Option(help="Add labels for all the assistant's turns, or its last.")
    ] = None,
    no_tag_tokens: Annotated[bool, Option("--no-tag-tokens", help="Give tags as a tag_spans column.")] = False,
    shard_rows: ShardRows = None,
    resume: Resume = False,
    ray: Ray = None,
    **reading: Any,
) -> None:
    """Write token columns beside the file's own."""
    if stride and not windows:
        raise typer.BadParameter("it is the overlap of windows, so add --windows.", param_hint="'--stride'")
    if cut != "longest" and not (pair_column or segment_column):
        raise typer.BadParameter("it applies to pairs, so add --pair-column.", param_hint="'--cut'")
    if answers_column and not (pair_column or segment_column):
        raise typer.BadParameter("name the context's column with --pair-column.", param_hint="'--answers-column'")
    if (tools_column or train_on) and not messages_column:
        hint = "'--train-on'" if train_on else "'--tools-column'"
        raise typer.BadParameter("it applies to chats, so add --messages-column.", param_hint=hint)
    if messages_column and (no_special_tokens or reading.get("column") or output.lower().endswith(".npy")):
        raise typer.BadParameter(
            "it cannot go with --column, --no-special-tokens or a .npy file.", param_hint="'--messages-column'"
        )
    if offsets and byte_offsets:
        raise typer.BadParameter("give it or --offsets, not both.", param_hint="'--byte-offsets'")
    if pack and (truncate or max_length or windows or pad or cut != "longest" or keep or drop):
        raise typer.BadParameter(
            "it sets the rows' length and carries no columns, so leave out the flags that cut, pad, keep or drop.",
            param_hint="'--pack'",
        )
    if output.lower().endswith(".npy") and (not pack or offsets or byte_offsets):
        raise typer.BadParameter("a .npy file holds only the ids of --pack N. Write to .parquet.", param_hint="'-o'")
    _run("encode", locals())


@app.command()
@_reads_files
def embed(
    model: Model,
    files: Files,
    *,
    output: Annotated[str, _output(".parquet", ".npy")],
    by: Annotated[Literal["text", "segment", "word", "tag"], Option(help="What gets a vector.")] = "text",
    pooling: Annotated[
        Literal["mean", "max", "first"] | None,
        Option(help="Combine token vectors so, and apply nothing of the checkpoint's own. Default: its way, or mean."),
    ] = None,
    normalize: Annotated[bool, Option("--normalize", help="Scale each vector to length 1.")] = False,
    sentence_transformer: Annotated[
        bool, Option("--sentence-transformer", help="Load MODEL with sentence-transformers.")
    ] = False,
    prompt: Annotated[str | None, Option(metavar="TEXT", help="Put this before each text.")] = None,
    prompt_name: Annotated[str | None, Option(metavar="NAME", help="One of the checkpoint's own prompts.")] = None,
    task: Annotated[
        str | None, Option(metavar="NAME", help="With --sentence-transformer, a Router's route, such as query.")
    ] = None,
    long_text: Annotated[
        Literal["windows", "truncate"] | None,
        Option(
            help="Read long texts whole or cut them. Default: windows, but another library's model cuts whole texts."
        ),
    ] = None,
    truncate_dim: Annotated[int | None, Option(metavar="N", min=1, help="Keep each vector's first N values.")] = None,
    dtype: Annotated[Literal["float32", "float16"], Option(help="How the vectors are stored.")] = "float32",
    keep: Keep = None,
    max_length: WindowLength = None,
    segment_column: SegmentColumn = None,
    tags: Tags = None,
    bad_tags: BadTags = None,
    spans_column: SpansColumn = None,
    device: Device = None,
    batch_size: BatchSize = None,
    model_dtype: ModelDtype = None,
    shard_rows: ShardRows = None,
    resume: Resume = False,
    ray: Ray = None,
    **reading: Any,
) -> None:
    """Write a vector for each text, segment, word or tag."""
    if keep and output.lower().endswith(".npy"):
        raise typer.BadParameter("a .npy file holds only vectors. Write to .parquet.", param_hint="'--keep'")
    _run("embed", locals())


@app.command()
@_reads_files
def predict(
    model: Model,
    files: Files,
    *,
    output: Annotated[str, _output(".parquet", ".jsonl", ".jsonl.gz")],
    threshold: Threshold = None,
    word_ranges_column: Annotated[
        str | None, Option(metavar="NAME", help="The column with each row's own words, as [start, end] ranges.")
    ] = None,
    targets_column: Annotated[
        str | None, Option(metavar="NAME", help="For a span classifier, the column with each row's [start, end] spans.")
    ] = None,
    keep: Keep = None,
    max_length: WindowLength = None,
    segment_column: SegmentColumn = None,
    tags: Tags = None,
    bad_tags: BadTags = None,
    spans_column: SpansColumn = None,
    device: Device = None,
    batch_size: BatchSize = None,
    model_dtype: ModelDtype = None,
    shard_rows: ShardRows = None,
    resume: Resume = False,
    ray: Ray = None,
    **reading: Any,
) -> None:
    """Write the entities that a token classifier or a span finder finds, or a span classifier's labels."""
    _run("predict", locals())


@app.command()
@_reads_files
def evaluate(
    model: Model,
    files: Files,
    *,
    spans_column: Annotated[
        str, Option(metavar="NAME", help="The column with each row's right [start, end, label] spans.")
    ] = "spans",
    threshold: Threshold = None,
    max_length: WindowLength = None,
    device: Device = None,
    batch_size: BatchSize = None,
    model_dtype: ModelDtype = None,
    **reading: Any,
) -> None:
    """Score a model's spans against a CoNLL file, or a file with a column of spans."""
    _run("evaluate", locals())


@app.command()
def show(
    model: Model,
    text: Annotated[str, Argument(metavar="TEXT", help="The text; - is standard input.")],
    *,
    pair: Annotated[str | None, Option(metavar="TEXT", help="The second text of a pair.")] = None,
    tags: Tags = None,
    bad_tags: BadTags = None,
    html: Annotated[Path | None, Option(metavar="FILE", dir_okay=False, help="Also write a web page.")] = None,
) -> None:
    """Show a text token by token: ids, offsets, segments and tags."""
    _run("show", locals())


@app.command()
@_reads_files
def verify(
    model: Model,
    files: Files,
    *,
    pair_column: PairColumn = None,
    max_length: Annotated[
        int | None, Option(metavar="N", min=1, help="Count rows longer than N tokens. Default: the model's limit.")
    ] = None,
    **reading: Any,
) -> None:
    """Compare with AutoTokenizer on your own text. Exits 1 on a difference."""
    _run("verify", locals())


@app.command()
@_reads_files
def train(
    files: Files,
    *,
    output: Folder,
    kind: Annotated[Literal["wordpiece", "character"], Option(help="The tokenizer to train.")] = "wordpiece",
    vocab_size: Annotated[int | None, Option(metavar="N", min=1, help="WordPiece: its size. Default: 30000.")] = None,
    min_frequency: Annotated[int, Option(metavar="N", min=0, help="WordPiece: the fewest uses of a piece.")] = 0,
    cased: Annotated[bool, Option("--cased", help="WordPiece: keep letter case and accents.")] = False,
    tags: Tags = None,
    **reading: Any,
) -> None:
    """Train a WordPiece or character tokenizer."""
    if kind == "character" and (vocab_size or min_frequency):
        raise typer.BadParameter("a character tokenizer has no --vocab-size or --min-frequency.", param_hint="'--kind'")
    _run("train", locals())


@app.command()
def merge(
    model: Model,
    other: Annotated[str, Argument(metavar="OTHER", help="A vocabulary file, a saved folder or a hub name.")],
    *,
    output: Folder,
    with_model: Annotated[bool, Option("--with-model", help="Also grow and save MODEL's weights.")] = False,
    format: Annotated[
        Literal["ids", "scores"] | None, Option(help="What the second column of a two-column OTHER holds.")
    ] = None,
) -> None:
    """Add another vocabulary's pieces to a tokenizer."""
    _run("merge", locals())


def main() -> None:
    global _is_whole_process
    _is_whole_process = True
    # Unwind as Ctrl-C does, so that unfinished output is removed.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    app(prog_name="hf-tokembed")
