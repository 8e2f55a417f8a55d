"""`hf-tokembed train` and `hf-tokembed merge`."""

import json
from dataclasses import asdict
from itertools import islice
from pathlib import Path

from hf_tokembed.cli.loading import load_any_tokenizer, load_tokenizer, load_whole_model
from hf_tokembed.cli.reading import Corpus, ReadOptions
from hf_tokembed.cli.terminal import counted, say
from hf_tokembed.cli.writing import new_folder
from hf_tokembed.tokenization.classes.character import CharacterTokenizer
from hf_tokembed.tokenization.classes.tokenizer import Tokenizer
from hf_tokembed.tokenization.classes.wordpiece import WordPieceTokenizer
from hf_tokembed.tokenization.vocabularies.merge import merge_vocab
from hf_tokembed.vocab import Vocab

_REPORT = "merge_report.json"


def train(
    *,
    files: list[str],
    output: Path,
    kind: str,
    vocab_size: int | None,
    min_frequency: int,
    cased: bool,
    tags: list[str],
    reading: ReadOptions,
) -> None:
    corpus = Corpus(files, reading)
    with new_folder(output, files + corpus.paths) as folder:
        texts = (text for batch in corpus.batches() for text in batch.table[corpus.column].to_pylist())
        tokenizer: Tokenizer
        if kind == "character":
            tokenizer = CharacterTokenizer.train(texts)
        else:
            tokenizer = WordPieceTokenizer.train(
                texts, vocab_size=vocab_size or 30_000, min_frequency=min_frequency, do_lower_case=not cased
            )
        if tags:
            tokenizer.add_tags(tags)
        tokenizer.save_pretrained(folder)
    say(f"Learned {counted(len(tokenizer), 'token')} from {counted(corpus.rows, 'row')}, and saved them in {output}.")


def merge(*, model: str, other: str, output: Path, with_model: bool, format: str | None) -> None:
    with new_folder(output, [model, other]) as folder:
        tokenizer = load_tokenizer(model)
        theirs = Vocab.from_file(other, format=format) if Path(other).is_file() else load_any_tokenizer(other)
        weights = load_whole_model(model) if with_model else None
        before = len(tokenizer)
        report = merge_vocab(tokenizer, theirs, weights)
        tokenizer.save_pretrained(folder)
        if weights is not None:
            from hf_tokembed.models.recipe_files import carry_recipe, save_recipe  # which loads torch

            weights.save_pretrained(folder)
            carry_recipe(weights, model, {})
            save_recipe(weights, folder)
        (folder / _REPORT).write_text(json.dumps(asdict(report), ensure_ascii=False, indent=1), encoding="utf-8")
    say(f"Added          {len(report.added):,}  {' '.join(islice(report.added, 8))}".rstrip())
    say(f"Already known  {len(report.id_map) - len(report.added):,}")
    say(f"Skipped        {len(report.skipped):,}")
    for token, reason in islice(report.skipped.items(), 5):
        say(f"  {token!r}: {reason}")
    say(f"Size           {before:,} -> {len(tokenizer):,}")
    say(f"Saved the tokenizer{', the grown model' if with_model else ''} and {_REPORT} in {output}.")
    if report.added and not with_model:
        say("A model needs rows for the new ids: --with-model adds them.")
