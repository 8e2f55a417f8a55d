"""Each tokenizer in the benchmark, driven through its quickest documented call. Imports wait until one is chosen."""

import os
from collections.abc import Iterable
from itertools import pairwise
from typing import Any, ClassVar

WORD_PIECE, SUBWORDS = "WordPiece", "BPE and Unigram"
SPAN_JOBS = ("tagged dataset", "labelled dataset", "predictions", "chats")


def _cut(ids: Any, starts: Iterable[int]) -> Iterable[Any]:
    return (ids[start:end] for start, end in pairwise(starts))


class Contestant:
    jobs: ClassVar[tuple[str, ...]] = ("bulk", "second pass", "load")
    families: ClassVar[tuple[str, ...]] = (WORD_PIECE, SUBWORDS)

    def load(self, folder: str) -> Any:
        raise NotImplementedError

    def bulk(self, tokenizer: Any, texts: list[str]) -> Any:
        """Ids alone, with the special tokens of the folder's template, in whatever form is quickest."""
        raise NotImplementedError

    def rows(self, result: Any) -> Iterable[Any]:
        """Each text's ids, as anything that NumPy reads."""
        return (encoding.ids for encoding in result)

    def as_transformers(self, tokenizer: Any) -> Any:
        return tokenizer


class Ours(Contestant):
    jobs = (
        *Contestant.jobs,
        "map",
        "tokenize_dataset",
        "pack",
        "offsets",
        "one text",
        "32 texts",
        "squad",
        "decode",
        "huge",
        "tags",
        "characters",
        "memory",
        *SPAN_JOBS,
    )

    def load(self, folder: str) -> Any:
        from hf_tokembed import load_tokenizer

        return load_tokenizer(folder)

    def bulk(self, tokenizer: Any, texts: list[str], **options: Any) -> Any:
        return tokenizer.encode_arrow(
            texts, return_token_type_ids=False, return_attention_mask=False, verbose=False, **options
        )

    def rows(self, result: Any) -> Iterable[Any]:
        column = result["input_ids"].combine_chunks()
        return _cut(column.values.to_numpy(), column.offsets.to_pylist())

    def characters(self, alphabet: list[str]) -> Any:
        from hf_tokembed import CharacterTokenizer

        tokenizer = CharacterTokenizer(alphabet, add_bos_token=False)
        return lambda text: tokenizer(text, return_tensors="np", return_attention_mask=False)["input_ids"][0]


class Stock(Contestant):
    jobs = (
        "bulk",
        "load",
        "map",
        "pack",
        "one text",
        "32 texts",
        "squad",
        "decode",
        "characters",
        "memory",
        *SPAN_JOBS,
    )

    def load(self, folder: str) -> Any:
        from transformers import AutoTokenizer

        return AutoTokenizer.from_pretrained(folder)

    def bulk(self, tokenizer: Any, texts: list[str]) -> Any:
        return tokenizer.backend_tokenizer.encode_batch_fast(texts)

    def characters(self, alphabet: list[str]) -> Any:
        import numpy as np
        from tokenizers import Tokenizer, models

        # BPE without merges is the quickest character-level pipeline that tokenizers has.
        tokenizer = Tokenizer(models.BPE({character: id for id, character in enumerate(alphabet)}, []))
        return lambda text: np.array(tokenizer.encode_batch_fast([text])[0].ids)


class Nanotoken(Contestant):
    jobs = (*Contestant.jobs, "map", "one text", "32 texts", "decode", "huge")
    families = (WORD_PIECE,)

    def load(self, folder: str) -> Any:
        import nanotoken

        return nanotoken.Tokenizer(folder)

    def bulk(self, tokenizer: Any, texts: list[str]) -> Any:
        return tokenizer.encode_batch(texts)

    def rows(self, result: Any) -> Iterable[Any]:
        return result.to_list()

    def as_transformers(self, tokenizer: Any) -> Any:
        return tokenizer.as_hf()


class Tokie(Contestant):
    jobs = (*Contestant.jobs, "huge")

    def load(self, folder: str) -> Any:
        import tokie

        return tokie.Tokenizer.from_json(f"{folder}/tokenizer.json")

    def bulk(self, tokenizer: Any, texts: list[str]) -> Any:
        return tokenizer.encode_batch_flat(texts, add_special_tokens=True)

    def rows(self, result: Any) -> Iterable[Any]:
        ids, lengths = result
        return _cut(ids, [0, *lengths.cumsum().tolist()])


class Tokenizers1(Contestant):
    jobs = (*Contestant.jobs, "huge")

    def load(self, folder: str) -> Any:
        import tokenizers

        assert tokenizers.__version__.startswith("1."), tokenizers.__version__
        return tokenizers.Tokenizer.from_file(f"{folder}/tokenizer.json").compile()

    def bulk(self, tokenizer: Any, texts: list[str]) -> Any:
        return tokenizer.encode_batch(texts)


class Flat(Contestant):
    """Gives a batch's ids, and where each row's start, as two strings of bytes."""

    jobs = ("bulk",)
    families = (SUBWORDS,)

    def bulk(self, tokenizer: Any, texts: list[str]) -> Any:
        return tokenizer.encode_batch_flat(texts)

    def rows(self, result: Any) -> Iterable[Any]:
        return _cut(memoryview(result[0]).cast("I"), memoryview(result[1]).cast("Q"))


class Snaptokens(Flat):
    def load(self, folder: str) -> Any:
        import snaptokens

        return snaptokens.Tokenizer.from_file(f"{folder}/tokenizer.json")


class Fastokens(Flat):
    def load(self, folder: str) -> Any:
        import fastokens

        return fastokens.Tokenizer.from_file(f"{folder}/tokenizer.json")


class Splintr(Flat):
    def load(self, folder: str) -> Any:
        import splintr

        return splintr.from_json(f"{folder}/tokenizer.json")


class Gigatoken(Contestant):
    jobs = ("bulk",)
    families = (SUBWORDS,)

    def load(self, folder: str) -> Any:
        import gigatoken

        return gigatoken.Tokenizer(f"{folder}/tokenizer.json")

    def bulk(self, tokenizer: Any, texts: list[str]) -> Any:
        return tokenizer.encode_batch(texts, parallel=os.environ["RAYON_NUM_THREADS"] != "1")

    def rows(self, result: Any) -> Iterable[Any]:
        return _cut(result.layout.content.data, result.layout.offsets.data.tolist())


class Python(Contestant):
    """The loop that people write by hand."""

    jobs = ("characters",)

    def characters(self, alphabet: list[str]) -> Any:
        table = {character: id for id, character in enumerate(alphabet)}
        return lambda text: [table[c] for c in text]


class Copy(Contestant):
    """No tokenizer can beat a plain copy of the same strings."""

    jobs = ("bulk",)

    def load(self, folder: str) -> Any:
        return None

    def bulk(self, tokenizer: Any, texts: list[str]) -> Any:
        return "".join(texts)


OURS, STOCK, COPY = "hf_tokembed", "stock", "plain copy"
CONTESTANTS = {
    OURS: Ours,
    STOCK: Stock,
    # The usually quicker peers come first, so that the slower can be stopped early.
    "nanotoken": Nanotoken,
    "fastokens": Fastokens,
    "snaptokens": Snaptokens,
    "gigatoken": Gigatoken,
    "splintr": Splintr,
    "tokie": Tokie,
    "tokenizers 1.0": Tokenizers1,
    "dict lookup": Python,
    COPY: Copy,
}
