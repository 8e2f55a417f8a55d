"""What `scripts/run` does without a command: tokenize a file, check it against AutoTokenizer, embed it, reload."""

import logging
import sys
import tempfile
import time

import datasets
import transformers
from sentence_transformers import SentenceTransformer

import hf_tokembed as te
from hf_tokembed.cli.dispatch import reporting_faults
from hf_tokembed.cli.reading import Corpus, ReadOptions
from hf_tokembed.cli.show import picture_of, print_picture
from hf_tokembed.cli.terminal import counted, say
from hf_tokembed.cli.verify import Comparison

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
EMBEDDED_ROWS = 200
SHOWN_CHARACTERS = 120


def heading(title: str) -> None:
    say()
    say(title, style="bold")


def main(file: str) -> int:
    datasets.disable_progress_bars()
    corpus = Corpus([file], ReadOptions(), batch_rows=1000)
    batches = list(corpus.batches())
    texts = [text for batch in batches for text in batch.table[corpus.column].to_pylist()]
    say(f"Read {counted(len(texts), 'row')} from {file}.")

    say(f"Loading {MODEL}, a 90 MB download the first time.")
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)  # it would report each of its retries
    try:
        weights = transformers.utils.cached_file(MODEL, "model.safetensors")
        tokenizer = te.WordPieceTokenizer.from_pretrained(MODEL)
        stock = transformers.AutoTokenizer.from_pretrained(MODEL)
    except OSError:
        weights = None
        tokenizer = te.WordPieceTokenizer.train(texts, vocab_size=8000)
        stock = transformers.BertTokenizer(vocab=tokenizer.get_vocab())
        say(
            f"The hub cannot be reached, so this run uses a vocabulary of {counted(len(tokenizer), 'token')} trained "
            f"on these rows, and an untrained embedding layer.",
            style="yellow",
        )

    heading("Tokenize, and check against AutoTokenizer")
    comparison = Comparison(tokenizer, stock)
    for batch in batches:
        comparison.add(batch, [corpus.column])
    comparison.print_agreement()
    comparison.print_speeds()

    texts = texts[:EMBEDDED_ROWS]
    tags = te.find_tags(texts)
    heading(f"Tags found: {', '.join(tags) or 'none'}. The first row:")
    tokenizer.add_tags(tags)
    tokenizer.on_bad_tags = "repair"
    print_picture(picture_of(tokenizer, texts[0][:SHOWN_CHARACTERS]))

    heading("Embed")
    if weights is None:
        embedder = model = te.TokEmbedModel(te.TokEmbedConfig.for_tokenizer(tokenizer, embedding_dim=64))
    else:
        embedder, model = SentenceTransformer(MODEL), te.TokEmbedModel.from_backbone(MODEL, tokenizer)
        say("These are the checkpoint's own vectors. It reads the text without its markup.")
    for by in ("text", "tag") if tags else ("text",):
        started = time.perf_counter()
        units = te.embed(embedder, tokenizer, texts, by=by, normalize=True)
        seconds = time.perf_counter() - started
        say(f"{counted(len(units), 'vector')}, one per {by}, from {counted(len(texts), 'row')} in {seconds:.2f} s")
        for unit in units.select(range(min(len(units), 3))):
            start = " ".join(f"{value:+.3f}" for value in unit["embedding"][:4])
            words = texts[unit["row"]][unit["start"] : unit["end"]]
            say(f"  [{start} ... {len(unit['embedding'])} values]  {unit['label'] or '':<4} {words[:50]}")

    heading("Save the tag-aware model, and load it through the Auto classes")
    with tempfile.TemporaryDirectory() as folder:
        tokenizer.save_pretrained(folder)
        model.save_pretrained(folder)
        loaded = transformers.AutoModel.from_pretrained(folder), transformers.AutoTokenizer.from_pretrained(folder)
        pairs = (model, tokenizer), loaded
        before, after = (te.embed(*pair, texts[:8], by="segment").with_format("torch")[:] for pair in pairs)
    same = before["embedding"].allclose(after["embedding"], atol=1e-5)
    say(f"{' and '.join(type(part).__name__ for part in loaded)} give {'the same' if same else 'OTHER'} vectors.")
    say()
    say("For your own files: scripts/run --help")
    return 0 if same and not comparison.differing else 1


if __name__ == "__main__":
    sys.exit(reporting_faults(lambda: main(sys.argv[1])))
