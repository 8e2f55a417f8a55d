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
from typer.core import TyperArgument, TyperCommand

app = typer.Typer(
    help="Tokenize your own files, turn them into vectors, or find the entities in them.",
    epilog="Run hf-tokembed COMMAND --help to see what a command does, with an example.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
_is_whole_process = False  # and not called from a program that goes on


class _Command(TyperCommand):
    """Lists an argument by its metavar alone, to which typer would add a Python type such as `<list[str]>`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for each in self.params:
            if isinstance(each, TyperArgument):
                vars(each)["get_help_record"] = lambda ctx, record=(each.metavar, each.help or ""): record


_command = app.command(cls=_Command)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        typer.echo(f"hf-tokembed {version('hf-tokembed')}")
        raise typer.Exit


@app.callback()
def _general_options(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Those that come before a command."""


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

    described = f"The {endings} file to write. A name that ends in / gives a folder of Parquet files, called shards."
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
        raise typer.BadParameter(f"{address!r} is not a running cluster. Give its head's HOST:PORT, or 'auto'.")
    return address


Model = Annotated[str, Argument(metavar="MODEL", help="A name on the Hugging Face Hub, or a saved folder.")]
Files = Annotated[
    list[str], Argument(metavar="FILE", callback=_expand, help="Files, folders, patterns, or - for standard input.")
]
Folder = Annotated[Path, Option("--output", "-o", metavar="FOLDER", file_okay=False, help="The folder to save in.")]
PairColumn = Annotated[str | None, Option(metavar="NAME", help="The column with the second text of each pair.")]
SegmentColumn = Annotated[
    list[str] | None,
    Option(
        metavar="NAME", help="For rows of several texts, a column that has one of them. Repeat it for each, in order."
    ),
]
Keep = Annotated[
    list[str] | None, Option(metavar="NAME", help="Copy this input column to the output. You can repeat it.")
]
WindowLength = Annotated[
    int | None,
    Option(metavar="N", min=1, help="Read a long text in overlapping windows of N tokens. Default: the model's limit."),
]
Device = Annotated[
    str | None,
    Option(metavar="NAME", help="Where the model runs, such as cpu, cuda or mps. Default: a GPU, if there is one."),
]
BatchSize = Annotated[
    int | None,
    Option(
        metavar="N",
        min=1,
        help="How many texts, or windows of long ones, the model reads at once. Default: as many as suit the device.",
    ),
]
ModelDtype = Annotated[
    Literal["float32", "float16", "bfloat16"] | None,
    Option(help="The precision that the model runs in. Default: the one that it was saved in."),
]
Threshold = Annotated[
    float | None,
    Option(
        metavar="P",
        min=0,
        max=1,
        help="Leave out spans that score less than P. Default: 0, or 0.5 for a model that finds nested spans.",
    ),
]
Tags = Annotated[
    list[str] | None, Option(metavar="A,B", callback=_names, help="Read <A>...</A> and <B>...</B> in the text as tags.")
]
BadTags = Annotated[
    Literal["error", "repair", "keep"] | None,
    Option(
        help="What to do with a tag that is never closed, or never opened. Default: error, unless MODEL was saved "
        "with another."
    ),
]
SpansColumn = Annotated[
    str | None,
    Option(metavar="NAME", help="A column that gives each row's tags as [start, end, name], counting characters."),
]
ShardRows = Annotated[
    int | None,
    Option(metavar="N", min=1, help="The number of input rows in each shard. Default: 10000, or 100000 for encode."),
]
Resume = Annotated[bool, Option("--resume", help="Finish a job that was stopped, keeping the shards that it wrote.")]
Ray = Annotated[
    str | None,
    Option(
        metavar="ADDRESS", callback=_cluster, help="Run on the Ray cluster at HOST:PORT. auto means this machine's."
    ),
]


def _reading_options(
    column: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="The column with the text, or a key inside one, as in data.text. Default: the one named text, or the "
            "only one with text.",
        ),
    ] = None,
    format: Annotated[
        Literal["text", "csv", "tsv", "json", "jsonl", "parquet", "arrow", "xlsx", "conll"] | None,
        Option(help="The format of the files, if their names do not show it."),
    ] = None,
    encoding: Annotated[
        str | None,
        Option(
            metavar="NAME",
            callback=_encoding,
            help="The encoding of files that are not UTF-8, such as windows-1252 or utf-16-le.",
        ),
    ] = None,
    delimiter: Annotated[
        str | None,
        Option(
            metavar="CHAR",
            callback=_delimiter,
            help="The character between a table's cells, or the word tab. Default: found from the file.",
        ),
    ] = None,
    sheet: Annotated[str | None, Option(metavar="NAME", help="The sheet to read from an Excel workbook.")] = None,
    skip_lines: Annotated[
        int | None, Option(metavar="N", min=0, help="Skip the first N lines of each file, such as a title.")
    ] = None,
    no_header: Annotated[
        bool, Option("--no-header", help="The table has no header. Its columns are named column_1, column_2 and so on.")
    ] = False,
    no_quotes: Annotated[bool, Option("--no-quotes", help="Read a table's quotation marks as ordinary text.")] = False,
    quotes: Annotated[
        bool, Option("--quotes", help="Read a quoted cell as one cell, even if its lines look like rows.")
    ] = False,
    keep_blank: Annotated[
        bool, Option("--keep-blank", help="Read every line as a row, even a blank or short one.")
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


@_command
@_reads_files
def encode(
    model: Model,
    files: Files,
    *,
    output: Annotated[str, _output(".parquet", ".jsonl", ".jsonl.gz", ".npy")],
    keep: Annotated[
        list[str] | None, Option(metavar="NAME", help="Copy only this input column. You can repeat it.")
    ] = None,
    drop: Annotated[
        list[str] | None, Option(metavar="NAME", help="Leave this input column out. You can repeat it.")
    ] = None,
    pair_column: PairColumn = None,
    segment_column: SegmentColumn = None,
    truncate: Annotated[bool, Option("--truncate", help="Cut rows to the model's length limit.")] = False,
    max_length: Annotated[int | None, Option(metavar="N", min=1, help="Cut rows to N tokens.")] = None,
    cut: Annotated[Literal["longest", "first", "second"], Option(help="Which text of a pair to cut.")] = "longest",
    windows: Annotated[
        bool, Option("--windows", help="Split a long text into several rows, called windows, so that nothing is lost.")
    ] = False,
    stride: Annotated[int, Option(metavar="N", min=0, help="How many tokens neighbouring windows share.")] = 0,
    pad: Annotated[
        bool, Option("--pad", help="Pad and cut rows to --max-length, or else to the model's limit.")
    ] = False,
    pack: Annotated[
        int | None,
        Option(metavar="N", min=1, help="Join all the texts, and cut them into rows of N tokens for pre-training."),
    ] = None,
    offsets: Annotated[bool, Option("--offsets", help="Add each token's range of characters.")] = False,
    byte_offsets: Annotated[bool, Option("--byte-offsets", help="Add each token's range of UTF-8 bytes.")] = False,
    no_special_tokens: Annotated[
        bool, Option("--no-special-tokens", help="Add no special tokens, such as [CLS] and [SEP].")
    ] = False,
    no_segment_ids: Annotated[
        bool,
        Option(
            "--no-segment-ids",
            help="Leave out segment_ids, the column that numbers a row's texts. Only this package's models read it.",
        ),
    ] = False,
    tags: Tags = None,
    bad_tags: BadTags = None,
    spans_column: SpansColumn = None,
    answers_column: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="A column of answers, as [start, end] or as in SQuAD. It adds start_positions and end_positions.",
        ),
    ] = None,
    messages_column: Annotated[
        str | None, Option(metavar="NAME", help="Read chats from this column, with the model's chat template.")
    ] = None,
    tools_column: Annotated[str | None, Option(metavar="NAME", help="The column with each chat's tools.")] = None,
    train_on: Annotated[
        Literal["assistant", "last"] | None,
        Option(help="Add labels that train on all the assistant's turns, or only its last."),
    ] = None,
    no_tag_tokens: Annotated[
        bool, Option("--no-tag-tokens", help="List the tags in a tag_spans column, and add no tokens for them.")
    ] = False,
    shard_rows: ShardRows = None,
    resume: Resume = False,
    ray: Ray = None,
    **reading: Any,
) -> None:
    """Tokenize files.

    The output has the input's columns, and the tokenizer's input_ids, attention_mask and so on. FILE may be text, CSV,
    JSON, JSON Lines, Parquet, Arrow, Excel or CoNLL.

    \b
    hf-tokembed encode openai-community/gpt2 reviews.csv -o tokens.parquet
    """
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
            "it sets the rows' length and copies no columns, so leave out the flags that cut, pad, keep or drop.",
            param_hint="'--pack'",
        )
    if output.lower().endswith(".npy") and (not pack or offsets or byte_offsets):
        raise typer.BadParameter(
            "a .npy file needs --pack N, and cannot hold offsets. Or write to .parquet.", param_hint="'-o'"
        )
    _run("encode", locals())


@_command
@_reads_files
def embed(
    model: Model,
    files: Files,
    *,
    output: Annotated[str, _output(".parquet", ".npy")],
    by: Annotated[
        Literal["text", "segment", "word", "tag"],
        Option(help="What gets a vector. A segment is one of a row's texts, and a tag needs --tags or --spans-column."),
    ] = "text",
    pooling: Annotated[
        Literal["mean", "max", "first"] | None,
        Option(
            help="Combine the tokens' vectors in this way, and ignore the model's own pooling, normalising and default "
            "prompt. Default: the model's own way, or else mean."
        ),
    ] = None,
    normalize: Annotated[bool, Option("--normalize", help="Scale each vector to length 1.")] = False,
    sentence_transformer: Annotated[
        bool, Option("--sentence-transformer", help="Load MODEL with the sentence-transformers library.")
    ] = False,
    prompt: Annotated[str | None, Option(metavar="TEXT", help="Put this before each text.")] = None,
    prompt_name: Annotated[str | None, Option(metavar="NAME", help="Use the model's own prompt of this name.")] = None,
    task: Annotated[
        str | None,
        Option(
            metavar="NAME", help="With --sentence-transformer, the task to pass to the model's encode, such as query."
        ),
    ] = None,
    long_text: Annotated[
        Literal["windows", "truncate"] | None,
        Option(
            help="Read all of a long text in windows, or cut it. Default: windows, but --sentence-transformer and "
            "model2vec cut a text that gets one vector."
        ),
    ] = None,
    truncate_dim: Annotated[int | None, Option(metavar="N", min=1, help="Keep each vector's first N values.")] = None,
    dtype: Annotated[
        Literal["float32", "float16"], Option(help="The precision that the vectors are saved in.")
    ] = "float32",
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
    """Make a vector for each text, or for each part of one.

    A .npy file holds only the vectors. Parquet also gives the input row of each, and the characters that it covers.

    \b
    hf-tokembed embed sentence-transformers/all-MiniLM-L6-v2 reviews.csv -o vectors.npy
    """
    if keep and output.lower().endswith(".npy"):
        raise typer.BadParameter("a .npy file holds only vectors. Write to .parquet.", param_hint="'--keep'")
    _run("embed", locals())


@_command
@_reads_files
def predict(
    model: Model,
    files: Files,
    *,
    output: Annotated[str, _output(".parquet", ".jsonl", ".jsonl.gz")],
    threshold: Threshold = None,
    word_ranges_column: Annotated[
        str | None,
        Option(
            metavar="NAME", help="Label your own words, which this column gives as [start, end] ranges of characters."
        ),
    ] = None,
    targets_column: Annotated[
        str | None,
        Option(metavar="NAME", help="For a model that labels given spans, the column that has them as [start, end]."),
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
    """Find the entities in each text.

    The output has a row for each span, which is a labelled range of characters: its input row, start, end, label and
    score. MODEL is a token classifier, or one of this package's models for spans.

    \b
    hf-tokembed predict dslim/bert-base-NER articles.jsonl -o entities.jsonl
    """
    _run("predict", locals())


@_command
@_reads_files
def evaluate(
    model: Model,
    files: Files,
    *,
    spans_column: Annotated[
        str, Option(metavar="NAME", help="The column with the correct spans, as [start, end, label].")
    ] = "spans",
    threshold: Threshold = None,
    max_length: WindowLength = None,
    device: Device = None,
    batch_size: BatchSize = None,
    model_dtype: ModelDtype = None,
    **reading: Any,
) -> None:
    """Score the entities that a model finds against a labelled file.

    It prints the precision, recall and F1 of each label. FILE is a CoNLL file, or any file with a column of spans,
    which are labelled ranges of characters.

    \b
    hf-tokembed evaluate dslim/bert-base-NER test.conll
    """
    _run("evaluate", locals())


@_command
def show(
    model: Model,
    text: Annotated[str, Argument(metavar="TEXT", help="The text, or - for standard input.")],
    *,
    pair: Annotated[str | None, Option(metavar="TEXT", help="The second text of a pair.")] = None,
    tags: Tags = None,
    bad_tags: BadTags = None,
    html: Annotated[Path | None, Option(metavar="FILE", dir_okay=False, help="Also save it as a web page.")] = None,
) -> None:
    """Show how a text is split into tokens.

    \b
    hf-tokembed show google-bert/bert-base-uncased 'Ada visited Paris'
    """
    _run("show", locals())


@_command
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
    """Compare our tokens with AutoTokenizer's on your own files.

    It also counts unknown tokens and long rows, and with enough text it times both tokenizers. The exit status is
    1 if any row differs.

    \b
    hf-tokembed verify openai-community/gpt2 reviews.csv
    """
    _run("verify", locals())


@_command
@_reads_files
def train(
    files: Files,
    *,
    output: Folder,
    kind: Annotated[Literal["wordpiece", "character"], Option(help="The kind of tokenizer to train.")] = "wordpiece",
    vocab_size: Annotated[
        int | None, Option(metavar="N", min=1, help="The size of a WordPiece vocabulary. Default: 30000.")
    ] = None,
    min_frequency: Annotated[
        int, Option(metavar="N", min=0, help="How often a WordPiece token must occur to be learned.")
    ] = 0,
    cased: Annotated[bool, Option("--cased", help="Make WordPiece keep letter case and accents.")] = False,
    tags: Tags = None,
    **reading: Any,
) -> None:
    """Train a WordPiece or character tokenizer on your own files.

    \b
    hf-tokembed train corpus.txt -o my-tokenizer --vocab-size 16000
    """
    if kind == "character" and (vocab_size or min_frequency):
        raise typer.BadParameter("a character tokenizer has no --vocab-size or --min-frequency.", param_hint="'--kind'")
    _run("train", locals())


@_command
def merge(
    model: Model,
    other: Annotated[
        str, Argument(metavar="OTHER", help="The tokens to add: a vocabulary file, a folder or a hub name.")
    ],
    *,
    output: Folder,
    with_model: Annotated[
        bool, Option("--with-model", help="Also give the model vectors for the new tokens, and save it.")
    ] = False,
    format: Annotated[
        Literal["ids", "scores"] | None, Option(help="If OTHER is a file of two columns, what its second one holds.")
    ] = None,
) -> None:
    """Add more tokens to a WordPiece or character tokenizer.

    \b
    hf-tokembed merge google-bert/bert-base-uncased my-tokenizer -o merged --with-model
    """
    _run("merge", locals())


def main() -> None:
    global _is_whole_process
    _is_whole_process = True
    # Unwind as Ctrl-C does, so that unfinished output is removed.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    app(prog_name="hf-tokembed")
