"""One tokenized row laid out for people: what `hf-tokembed show` prints, and the page that notebooks show."""

import html
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from hf_tokembed import _core
from hf_tokembed.tokenization.base import BaseTokenizer

# Backgrounds for dark text. Neighbouring tokens take turns; unknowns and tags each keep one.
_TURNS = ("#bfdbfe", "#bbf7d0", "#fde68a", "#e9d5ff", "#a5f3fc")
_KINDS = {"unknown": "#fca5a5", "tag": "#d4d4d8", "special": "#e4e4e7"}
INK = "#18181b"

COLUMNS = ("#", "token", "id", "offsets", "segment", "tags", "")

# Characters that would steer a terminal or reorder the text around them, and halves of surrogate pairs.
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def visible(text: str) -> str:
    """`text` with each control character spelled out, as in a Python string."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


@dataclass(frozen=True)
class Token:
    piece: str
    id: int
    start: int
    end: int
    text_index: int | None  # which of the texts it comes from
    segment: int
    tags: tuple[str, ...]
    kind: str  # "text", or a key of _KINDS
    colour: str


@dataclass(frozen=True)
class Picture:
    texts: Sequence[str]
    tokens: Sequence[Token]

    @classmethod
    def of(cls, tokenizer: BaseTokenizer, encoded: _core.Encoded, index: int = 0) -> "Picture":
        """A row of whole texts, whose offsets count characters."""
        encoded = encoded.aligned(overflow=False)
        columns = ("input_ids", "offset_mapping", "sequence_ids", "segment_ids")
        ids, *rest = (encoded.row(name, index) for name in columns)
        kinds: dict[int | None, str] = dict.fromkeys(tokenizer.all_special_ids, "special")
        if tokenizer.unk_token_id != tokenizer.eos_token_id:  # byte-level vocabularies name it, and never need it
            kinds[tokenizer.unk_token_id] = "unknown"
        kinds |= {id_: "tag" for pair in tokenizer.tag_ids.values() for id_ in pair}
        around: list[list[str]] = [[] for _ in ids]
        for start, end, name in encoded.tags(index):
            for names in around[start:end]:
                names.append(name)
        tokens: list[Token] = []
        for piece, id_, (start, end), text_index, segment, names in zip(
            tokenizer.convert_ids_to_tokens(ids), ids, *rest, around, strict=True
        ):
            kind = kinds.get(id_, "text")
            colour = _KINDS.get(kind) or _TURNS[len(tokens) % len(_TURNS)]
            tags = () if kind == "tag" else tuple(names)
            tokens.append(Token(piece, id_, start, end, text_index, segment, tags, kind, colour))
        return cls(encoded.texts(index) or (), tokens)

    def runs(self, text_index: int) -> Iterator[tuple[str, Token | None]]:
        """One of the texts, made `visible` and cut into tokens and the gaps between them."""
        text = self.texts[text_index]
        done = 0
        for token in self.tokens:
            # Several tokens can share one character, as the letters of a Korean syllable do.
            if token.text_index == text_index and token.end > done:
                start = max(token.start, done)
                yield visible(text[done:start]), None
                yield visible(text[start : token.end]), token
                done = token.end
        yield visible(text[done:]), None

    def rows(self) -> Iterator[tuple[tuple[str, ...], Token]]:
        """For each token, the `visible` cells under COLUMNS."""
        for position, token in enumerate(self.tokens):
            placed = token.text_index is not None and token.end > token.start
            source = self.texts[token.text_index or 0][token.start : token.end]
            cells = (
                str(position),
                token.piece,
                str(token.id),
                f"{token.start}–{token.end}" if placed else "",
                str(token.segment),
                " ".join(token.tags),
                f"unknown: {source}" if token.kind == "unknown" else "",
            )
            yield tuple(map(visible, cells)), token

    def summary(self) -> str:
        unknown = sum(token.kind == "unknown" for token in self.tokens)
        return f"tokens: {len(self.tokens)}, characters: {sum(map(len, self.texts))}, unknown: {unknown}"


# Every rule is under .tokembed, since in a notebook the page shares a document with everything else.
_STYLE = f"""
.tokembed {{ font: 14px/1.5 ui-monospace, Menlo, Consolas, monospace; color: {INK}; background: #fff; padding: 12px }}
.tokembed p {{ margin: 0 0 10px; font-size: 17px; line-height: 1.9; white-space: pre-wrap; overflow-wrap: anywhere }}
.tokembed mark {{ color: inherit; padding: 2px 1px; border-radius: 3px }}
.tokembed .unknown {{ text-decoration: underline wavy #b91c1c }}
.tokembed table {{ border-collapse: collapse; color: inherit; font: inherit }}
.tokembed th, .tokembed td {{ padding: 2px 18px 2px 0; text-align: left; white-space: pre; background: #fff }}
.tokembed th {{ border-bottom: 1px solid #a1a1aa }}
.tokembed caption {{ caption-side: bottom; text-align: left; color: #52525b; padding-top: 6px }}
"""


def _marked(text: str, token: Token | None) -> str:
    if token is None:
        return html.escape(text)
    hint = html.escape(visible(f"{token.piece}, id {token.id}"))
    return f'<mark class="{token.kind}" style="background: {token.colour}" title="{hint}">{html.escape(text)}</mark>'


def _section(picture: Picture) -> Iterator[str]:
    yield '<div class="tokembed mathjax_ignore tex2jax_ignore">'  # or a notebook typesets text between two $ signs
    for index in range(len(picture.texts)):
        yield f'<p dir="auto">{"".join(_marked(*run) for run in picture.runs(index))}</p>'
    yield f"<table><caption>{picture.summary()}</caption>"
    yield f"<tr>{''.join(f'<th>{name}</th>' for name in COLUMNS)}</tr>"
    for (position, piece, *rest), token in picture.rows():
        cells = [position, _marked(piece, token), *map(html.escape, rest)]
        yield f"<tr>{''.join(f'<td>{cell}</td>' for cell in cells)}</tr>"
    yield "</table></div>"


def page(pictures: Iterable[Picture]) -> str:
    """A web page that loads nothing and runs nothing."""
    body = "\n".join(line for picture in pictures for line in _section(picture))
    return f'<!DOCTYPE html>\n<meta charset="utf-8">\n<title>Tokens</title>\n<style>{_STYLE}</style>\n{body}\n'
