"""What `scripts/run` does without a command: tokenize a file, find and score its entities, and embed it."""

import logging
import sys
from itertools import accumulate
from typing import Any

import datasets
import transformers
from transformers import AutoModel, AutoModelForTokenClassification, AutoTokenizer

import hf_tokembed as te
from hf_tokembed.cli.dispatch import reporting_faults
from hf_tokembed.cli.evaluate import score_table
from hf_tokembed.cli.reading import Batch, Corpus, ReadOptions
from hf_tokembed.cli.show import picture_of, print_picture
from hf_tokembed.cli.terminal import counted, say
from hf_tokembed.cli.verify import Comparison
from hf_tokembed.spans.by_row import spans_by_row
from hf_tokembed.spans.scores import Matches

BPE, FINDER, EMBEDDER = "openai-community/gpt2", "dslim/bert-base-NER", "sentence-transformers/all-MiniLM-L6-v2"
FINDER_LABELS = {"PER", "LOC", "ORG", "MISC"}
# The models read only the start of a file, so that the run stays short on a CPU.
MOST_ROWS, MOST_CHARACTERS = 200, 30_000
SHOWN = 4


def heading(title: str) -> None:
    say()
    say(title, style="bold")


def sample_of(batch: Batch, column: str) -> tuple[list[str], list[Any], list[Any] | None]:
    """The first texts without their tags, the spans that the file marks in them, and a CoNLL file's own words."""
    texts = batch.table[column][:MOST_ROWS].to_pylist()
    count = max(1, sum(total <= MOST_CHARACTERS for total in accumulate(map(len, texts))))
    if batch.source.has_words:
        return texts[:count], batch.table["spans"][:count].to_pylist(), batch.table["words"][:count].to_pylist()
    return *te.read_tags(texts[:count], te.find_tags(texts), on_bad_tags="repair"), None


def find_entities(model: Any, tokenizer: Any, texts: list[str], marked: list[Any], words: list[Any] | None) -> Any:
    found = te.predict_spans(model, tokenizer, texts, words=words)
    say(f"{FINDER} found {counted(len(found), 'span')}.")
    for span in found.to_list()[:SHOWN]:
        say(f"  {span['label']:<4}  {span['score']:.2f}  {texts[span['row']][span['start'] : span['end']][:60]}")
    matches, found_by_row = Matches(), spans_by_row("found", found, len(texts))
    for sides in zip(spans_by_row("marked", marked), found_by_row, strict=True):
        matches.add(*sides)
    if FINDER_LABELS & matches.gold.keys():
        say()
        say("These are its scores against the entities that the file marks.")
        for line in score_table(matches, FINDER_LABELS):
            say(line)
    else:
        say("To score them, give a CoNLL file, or mark the right ones in the text, as in <PER>Ada</PER>.")
    return [[(span.start, span.end, span.label) for span in spans] for spans in found_by_row]


def embed(model: Any, tokenizer: Any, texts: list[str], spans: list[Any]) -> None:
    runs: dict[str, Any] = {"one for each row": {}}
    if any(spans):
        runs["one for each entity, in its context"] = {"by": "tag", "char_spans": spans}
    for what, options in runs.items():
        vectors = te.embed(model, tokenizer, texts, **options)
        say(f"Made {counted(len(vectors), 'vector')}, {what}.")
        for each in vectors.to_list()[:SHOWN]:
            start = " ".join(f"{value:+.3f}" for value in each["embedding"][:4])
            covered = texts[each["row"]][each["start"] : each["end"]]
            say(f"  [{start} ... {len(each['embedding'])} values]  {covered[:50]}")


def main(file: str) -> int:
    datasets.disable_progress_bars()
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)  # it would report each of its retries
    corpus = Corpus([file], ReadOptions(), keep=None, batch_rows=1000)
    batches = list(corpus.batches())
    texts, spans, words = sample_of(batches[0], corpus.column)
    say(f"Read {counted(corpus.rows, 'row')} from {file}.")

    say("Loading a tokenizer and two models. The first run downloads about 530 MB.")
    try:
        theirs, ours = AutoTokenizer.from_pretrained(BPE), te.load_tokenizer(BPE)
        finder = AutoModelForTokenClassification.from_pretrained(FINDER), te.load_tokenizer(FINDER)
        embedder = AutoModel.from_pretrained(EMBEDDER), te.load_tokenizer(EMBEDDER)
    except OSError:
        say("The hub cannot be reached, so this run trains a vocabulary, and its vectors are random.", style="yellow")
        theirs = transformers.GPT2Tokenizer().train_new_from_iterator(texts, 1000, show_progress=False)
        ours, finder = te.load_tokenizer(theirs), None
        embedder = te.TokEmbedModel(te.TokEmbedConfig.for_tokenizer(ours, embedding_dim=64)), ours

    heading("1. Tokenize with BPE, and check every row against transformers' own tokenizer")
    print_picture(picture_of(ours, texts[0][:40].rstrip()))
    comparison = Comparison(ours, theirs)
    for batch in batches:
        comparison.add(batch, [corpus.column])
    say()
    comparison.print_agreement()
    comparison.print_speeds()

    heading(f"2. Find the entities in the first {counted(len(texts), 'row')}, and score them")
    if finder is None:
        say("This step needs a trained model from the hub, so it is left out.")
    else:
        spans = find_entities(*finder, texts, spans, words)

    heading("3. Make vectors for those rows")
    embed(*embedder, texts, spans)

    say()
    say("To do these steps on whole files and keep the results, see: scripts/run --help")
    return 1 if comparison.differing else 0


if __name__ == "__main__":
    sys.exit(reporting_faults(lambda: main(sys.argv[1])))
