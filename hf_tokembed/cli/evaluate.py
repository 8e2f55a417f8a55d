"""`hf-tokembed evaluate`: a model's spans, scored against a file's."""

from collections.abc import Iterator
from types import SimpleNamespace

import pyarrow as pa
from rich.cells import cell_len

from hf_tokembed.cli.embed import device_for, rows_at_a_time
from hf_tokembed.cli.loading import load_any_tokenizer, load_whole_model
from hf_tokembed.cli.reading import Batch, Corpus
from hf_tokembed.cli.terminal import say
from hf_tokembed.data.predict import PredictJob
from hf_tokembed.errors import rows_counted_from
from hf_tokembed.models.heads.token_classification import decoder_of
from hf_tokembed.spans.by_row import spans_in, trimmed
from hf_tokembed.spans.records import read_spans
from hf_tokembed.spans.schemes import read_labels
from hf_tokembed.spans.scores import Matches
from hf_tokembed.tokenization.calls.picture import visible


def evaluate(flags: SimpleNamespace) -> None:
    device = device_for(flags.device, here=True)
    weights, tokenizer = load_whole_model(flags.model, flags.model_dtype), load_any_tokenizer(flags.model)
    targets = flags.spans_column if getattr(decoder_of(weights), "takes_targets", False) else None
    # A CoNLL file's labels lie on its own words, so there the model's must too.
    options = {name: getattr(flags, name) for name in ("threshold", "max_length", "batch_size")}
    jobs = [
        PredictJob(weights, tokenizer, targets, words=words, **options)
        for words in (None, None if targets else "words")
    ]
    for job in jobs:
        job.place = device
    rows, column = rows_at_a_time(job), flags.spans_column
    corpus = Corpus(
        flags.files, flags.reading, spans_columns=[column], spans_flag="--spans-column", keep=None, batch_rows=rows
    )
    matches = Matches()
    for batch in corpus.batches():
        job = jobs[batch.source.has_words]
        job.column = corpus.column
        with batch.blamed(), rows_counted_from(batch.first_row):
            _count(job, batch, column, matches)
    if not matches.gold:
        raise ValueError(f"{', '.join(corpus.paths[:3])}: there are no spans to score against. Give a labelled file.")
    for line in score_table(matches, {*job.names, *(str(label.kind) for label in read_labels(job.names))}):
        say(line)


def _count(job: PredictJob, batch: Batch, column: str, matches: Matches) -> None:
    texts = batch.table[job.column].to_pylist()
    gold = spans_in(texts, column, read_spans(column, batch.table[column], job.source.label_names(batch.table, column)))
    found = spans_in(texts, "found", pa.concat_tables(job.results_of(batch.table)))
    for text, *sides in zip(texts, gold, found, strict=True):
        matches.add(*([trimmed(text, span) for span in spans] for spans in sides))


def score_table(matches: Matches, known: set[str]) -> Iterator[str]:
    """`known` has the labels that the model can give."""
    width = max(cell_len(visible(name)) for name in [*matches.labels, "shared labels"])

    def line(name: str, *cells: str) -> str:
        return name + " " * (width - cell_len(visible(name))) + "".join(cell.rjust(11) for cell in cells)

    def row(name: str, labels: list[str]) -> str:
        *shares, support = matches.scores(labels).values()
        found = sum(matches.found[label] for label in labels)
        return line(name, *(f"{share:.4f}" for share in shares), f"{support:,}", f"{found:,}")

    shared = [label for label in sorted(matches.gold) if label in known]
    apart = {
        "Only the file has these labels, so the model missed all their spans:": sorted(matches.gold.keys() - known),
        "Only the model has these labels, so all their spans count as wrong:": sorted(
            matches.found.keys() - matches.gold.keys()
        ),
    }
    yield line("label", "precision", "recall", "f1", "support", "found")
    yield from (row(label, [label]) for label in shared)
    if shared and any(apart.values()):
        yield row("shared labels", shared)
    for heading, labels in apart.items():
        if labels:
            yield from ("", heading, *(row(label, [label]) for label in labels))
    yield from ("", row("all labels", matches.labels))
