"""`hf-tokembed train` and `hf-tokembed merge`."""

import json
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

from hf_tokembed.cli.loading import load_any_tokenizer, load_tokenizer, load_whole_model
from hf_tokembed.cli.reading import Corpus
from hf_tokembed.cli.terminal import counted, say
from hf_tokembed.cli.writing import new_folder
from hf_tokembed.tokenization.classes.character import CharacterTokenizer
from hf_tokembed.tokenization.classes.tokenizer import Tokenizer
from hf_tokembed.tokenization.classes.wordpiece import WordPieceTokenizer
from hf_tokembed.tokenization.vocabularies.merge import merge_vocab
from hf_tokembed.vocab import Vocab

_REPORT = "merge_report.json"


def train(flags: SimpleNamespace) -> None:
    corpus = Corpus(flags.files, flags.reading)
    with new_folder(flags.output, flags.files + corpus.paths) as folder:
        texts = (text for batch in corpus.batches() for text in batch.table[corpus.column].to_pylist())
        tokenizer: Tokenizer
        if flags.kind == "character":
            tokenizer = CharacterTokenizer.train(texts)
        else:
            sizes = {"vocab_size": flags.vocab_size or 30_000, "min_frequency": flags.min_frequency}
            tokenizer = WordPieceTokenizer.train(texts, do_lower_case=not flags.cased, **sizes)
        if flags.tags:
            tokenizer.add_tags(flags.tags)
        tokenizer.save_pretrained(folder)
    tokens, rows = counted(len(tokenizer), "token"), counted(corpus.rows, "row")
    say(f"Learned {tokens} from {rows}, and saved them in {flags.output}.")


def merge(flags: SimpleNamespace) -> None:
    with new_folder(flags.output, [flags.model, flags.other]) as folder:
        tokenizer, other = load_tokenizer(flags.model), flags.other
        theirs = Vocab.from_file(other, format=flags.format) if Path(other).is_file() else load_any_tokenizer(other)
        weights = load_whole_model(flags.model) if flags.with_model else None
        before = len(tokenizer)
        report = merge_vocab(tokenizer, theirs, weights)
        tokenizer.save_pretrained(folder)
        if weights is not None:
            from hf_tokembed.models.recipe_files import carry_recipe, save_recipe  # which loads torch

            weights.save_pretrained(folder)
            carry_recipe(weights, flags.model, {})
            save_recipe(weights, folder)
        (folder / _REPORT).write_text(json.dumps(asdict(report), ensure_ascii=False, indent=1), encoding="utf-8")
    say(f"Added          {len(report.added):,}  {' '.join(islice(report.added, 8))}".rstrip())
    say(f"Already known  {len(report.id_map) - len(report.added):,}")
    say(f"Skipped        {len(report.skipped):,}")
    for token, reason in islice(report.skipped.items(), 5):
        say(f"  {token!r}: {reason}")
    say(f"Size           {before:,} -> {len(tokenizer):,}")
    say(f"Saved the tokenizer{', the grown model' if flags.with_model else ''} and {_REPORT} in {flags.output}.")
    if report.added and not flags.with_model:
        say("A model needs a vector for each new token. To add those and save the model too, pass --with-model.")
