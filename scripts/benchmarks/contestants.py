"""Each tokenizer in the benchmark, driven through its quickest documented call. Imports wait until one is chosen."""

from itertools import pairwise
from typing import Any, ClassVar

ON_ANY_MODEL = ("library batches", "library one text", "tagged dataset", "labelled dataset", "predictions")


class Contestant:
    jobs: ClassVar[tuple[str, ...]] = ("bulk", "second pass", "load")

    def load(self, folder: str) -> Any:
        raise NotImplementedError

    def load_any(self, folder: str) -> Any:
        return self.load(folder)

    def bulk(self, tokenizer: Any, texts: list[str]) -> Any:
        """Ids alone, with special tokens, in whatever form is quickest."""
        raise NotImplementedError

    def rows(self, result: Any) -> list[list[int]]:
        return [list(encoding.ids) for encoding in result]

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
        *ON_ANY_MODEL,
    )

    def load(self, folder: str) -> Any:
        from hf_tokembed import WordPieceTokenizer

        return WordPieceTokenizer.from_pretrained(folder)

    def load_any(self, folder: str) -> Any:
        from hf_tokembed import load_tokenizer

        return load_tokenizer(folder)

    def bulk(self, tokenizer: Any, texts: list[str], **options: Any) -> Any:
        return tokenizer.encode_arrow(
            texts, return_token_type_ids=False, return_attention_mask=False, verbose=False, **options
        )

    def rows(self, result: Any) -> list[list[int]]:
        return result["input_ids"].to_pylist()

    def characters(self, alphabet: list[str]) -> Any:
        from hf_tokembed import CharacterTokenizer

        tokenizer = CharacterTokenizer(alphabet, add_bos_token=False)
        return lambda text: tokenizer(text, return_tensors="np", return_attention_mask=False)["input_ids"][0]


class Stock(Contestant):
    jobs = ("bulk", "load", "map", "pack", "one text", "32 texts", "squad", "decode", "characters", *ON_ANY_MODEL)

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

    def load(self, folder: str) -> Any:
        import nanotoken

        return nanotoken.Tokenizer(folder)

    def bulk(self, tokenizer: Any, texts: list[str]) -> Any:
        return tokenizer.encode_batch(texts)

    def rows(self, result: Any) -> list[list[int]]:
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

    def rows(self, result: Any) -> list[list[int]]:
        ids, lengths = result
        return [ids[start:end].tolist() for start, end in pairwise([0, *lengths.cumsum().tolist()])]


class Tokenizers1(Contestant):
    jobs = (*Contestant.jobs, "huge")

    def load(self, folder: str) -> Any:
        import tokenizers

        assert tokenizers.__version__.startswith("1."), tokenizers.__version__
        return tokenizers.Tokenizer.from_file(f"{folder}/tokenizer.json").compile()

    def bulk(self, tokenizer: Any, texts: list[str]) -> Any:
        return tokenizer.encode_batch(texts)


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
    "nanotoken": Nanotoken,
    "tokie": Tokie,
    "tokenizers 1.0": Tokenizers1,
    "dict lookup": Python,
    COPY: Copy,
}
