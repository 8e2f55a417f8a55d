"""`hf-tokembed show`."""

from types import SimpleNamespace

from rich import box
from rich.table import Table
from rich.text import Text

from hf_tokembed.cli.loading import load_any_tokenizer
from hf_tokembed.cli.reading import ReadOptions, Source
from hf_tokembed.cli.terminal import console
from hf_tokembed.cli.writing import new_file
from hf_tokembed.tokenization.calls.call import encode_rows
from hf_tokembed.tokenization.calls.picture import COLUMNS, INK, Picture, Token, page
from hf_tokembed.tokenization.classes.tokenizer import Tokenizer


def show(flags: SimpleNamespace) -> None:
    text, inputs = flags.text, ["-"] if flags.text == "-" else []
    if inputs:
        with Source("-", ReadOptions()) as source:
            text = "".join(line for _, line in source.lines()).rstrip("\r\n")
    picture = picture_of(load_any_tokenizer(flags.model, flags.tags, flags.bad_tags), text, flags.pair)
    if flags.html is not None:
        with new_file(flags.html, inputs) as path:
            path.write_text(page([picture]), encoding="utf-8")
    print_picture(picture)


def picture_of(tokenizer: Tokenizer, text: str, pair: str | None = None) -> Picture:
    return Picture.of(tokenizer, encode_rows(tokenizer, text, pair, verbose=False))


def _style(token: Token | None) -> str:
    if token is None:
        return ""
    return f"{'bold underline ' if token.kind == 'unknown' else ''}{INK} on {token.colour}"


def print_picture(picture: Picture) -> None:
    screen = console()
    for index in range(len(picture.texts)):
        screen.print(Text.assemble(*((text, _style(token)) for text, token in picture.runs(index))), soft_wrap=True)
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for name in COLUMNS:
        table.add_column(Text(name), justify="right" if name in ("#", "id") else "left", overflow="fold")
    for (position, piece, *rest), token in picture.rows():
        table.add_row(position, Text.assemble((piece, _style(token))), *map(Text, rest))
    screen.print(table)
    screen.print(picture.summary())
