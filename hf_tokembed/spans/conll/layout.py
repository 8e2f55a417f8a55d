"""What a CoNLL file's columns hold, judged by its first lines. An error's `row` is the number of its line."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from hf_tokembed.errors import Message, Option, RowValueError
from hf_tokembed.spans.schemes import OUTSIDE, read_label, read_labels

DOCUMENT_START = "-DOCSTART-"
METADATA = re.compile(r"#[ \xa0]([^\s=]+(?: id)?)[ \xa0]?=(?:[ \xa0]|$)(.*)", re.DOTALL)  # as CoNLL-U writes it
_CONLLU_WIDTH = 10
_MOST_CODES = 300  # More different values than this are words, even in capitals.
_CHUNKS = {"NP", "VP", "PP", "ADJP", "ADVP", "SBAR", "PRT", "CONJP", "INTJ", "LST", "UCP", "NC", "VC", "PC"}
_LETTERS = {"B", "I", "E", "S"}  # the labels of a corpus that has one type of entity
# Read as a type's name, each of these would give wrong entities: another spelling of a scheme, a header, a class's id.
_NO_TYPE = re.compile(r"(?i)[BIMELSU][-_.:].*|.*[-_][BI]|[oBI_-]|O\W|-?\d+|(ner_)?(tag|label)s?|ner|.*[|*].*")
_QUOTED = re.compile(r'"([^"]|"")*"')
_PREFIXED, _BARE = "B-PER", "PER"


def cells_of(line: str) -> list[str]:
    """Only a tab or a plain space parts columns, since a word may be any other space."""
    return list(filter(None, (cell.strip(" ") for cell in line.split("\t" if "\t" in line else " "))))


def _form(label: str) -> str | None:
    """An example of the labels that are written as this one is, or None if it is no label."""
    if label == OUTSIDE:
        return OUTSIDE
    if label != label.strip():  # A no-break space would make a second type that looks like the first.
        return None
    if (kind := read_label(label).kind) != label:
        return _PREFIXED if kind and "|" not in kind else None
    return "B" if label in _LETTERS else None if _NO_TYPE.fullmatch(label) else _BARE


def is_sure_label(cell: str) -> bool:
    return _form(cell) in (OUTSIDE, _PREFIXED, "B")


def _unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"') or cell if _QUOTED.fullmatch(cell) else cell


def _share(test: Callable[[Any], object], values: Sequence[Any]) -> float:
    return sum(count for value, count in Counter(values).items() if test(value)) / (len(values) or 1)


class Layout(NamedTuple):
    width: int
    word: int
    label: int | None
    form: str  # see `_form`
    types: set[str]  # the labels seen, in a file whose labels have no prefix
    first_number: str | None  # of each sentence's words, where the first column counts them
    is_quoted: bool  # as pandas and spreadsheets save a table

    def cells(self, line: str) -> list[str]:
        return list(map(_unquoted, cells_of(line))) if self.is_quoted else cells_of(line)

    def is_comment(self, line: str, cells: list[str], in_sentence: bool) -> bool:
        """`#` is a word too, and so is a hashtag."""
        if not line.startswith("#") or self.first_number or METADATA.match(line):
            return line.startswith("#")
        label = cells[self.label or 0] if len(cells) == self.width else None
        fits = label is not None and (line[1:2] == "\t" or is_sure_label(label) or label in self.types)
        return not (fits or in_sentence or cells[0].strip("#").partition(" ")[0])

    def label_in(self, cells: list[str], line: int) -> str:
        label = OUTSIDE if self.label is None else cells[self.label]
        if label != OUTSIDE and label not in self.types and _form(label) != self.form:
            raise RowValueError(
                line,
                f"{label!r:.60} is not a label such as O or {self.form}. Give the word one such label, or delete the "
                "line if it is a header or a title.",
            )
        return f"{label}-ENTITY" if label in _LETTERS else label


def find_layout(lines: Iterable[tuple[int, str]], word: int | None, label: int | None) -> Layout | None:
    """`word` and `label` are the columns that the user has named. Lines that hold no word give None."""
    rows, starts, first_line, is_start = [], [], 0, True
    for number, line in lines:
        cells = cells_of(line)
        if not cells or cells[0] == DOCUMENT_START:
            is_start = True
        elif not line.startswith("#") or (any(map(is_sure_label, cells[1:4])) and not METADATA.match(line)):
            rows.append(cells)
            starts += cells[:1] * is_start
            first_line, is_start = first_line or number, False
    if not rows:
        return None
    is_spaced_out = len(starts) == len(rows) > 2
    [(width, _)] = Counter(map(len, rows)).most_common(1)
    columns = list(zip(*(cells for cells in rows if len(cells) == width), strict=True))
    with_quotes = {cell for column in columns for cell in set(column) if '"' in cell}
    is_quoted = not with_quotes.isdisjoint(['""""', '","', '"O"']) and all(map(_QUOTED.fullmatch, with_quotes))
    columns = [tuple(map(_unquoted, column)) for column in columns] if is_quoted else columns

    word, label = _checked("word_column", word, width, first_line), _checked("label_column", label, width, first_line)
    is_counted = width > 2 and word != 0 and _share(str.isdigit, columns[0]) >= 0.5
    if label is None:
        label = _label_column(columns, word, first_line, is_counted and width == _CONLLU_WIDTH)
    others = [at for at in range(width) if at != label]
    if (word is not None and word == label) or not others:
        raise RowValueError(first_line, "the words and the labels are in one column. Give each a column of its own.")
    if word is None:
        fitting = [at for at in others if _could_be_words(columns[at])] or [others[is_counted and len(others) > 1]]
        if len(fitting) > 1 and label is not None and label < fitting[0]:  # not the usual order, so it tells nothing
            problem = "the labels come first, and several columns could hold the words"
            raise _question(problem, "word_column", columns, fitting, first_line)
        word = fitting[0]
        if _holds_codes(columns[word]):
            problem = "the file seems to lack its words, since their column holds a few numbers, tags or marks"
            remedy = "Use a copy that has the words, or say where they are"
            raise _question(f"{problem}. {remedy}", "word_column", columns, others[:5], first_line)

    labels = () if label is None else columns[label]
    if is_spaced_out and (len(rows) >= 20 or any(each.startswith("I-") for each in labels)):
        raise RowValueError(first_line, "a blank line follows every word. Keep only those that end a sentence.")
    form, types = _usual_form(labels)
    counted_from = (
        n for n in "10" if is_counted and word and _share((n, f"{n}-2", f'"{n}"').__contains__, starts) >= 0.5
    )
    return Layout(width, word, label, form, types, next(counted_from, None), is_quoted)


def _usual_form(labels: Sequence[str]) -> tuple[str, set[str]]:
    names = [name for name in set(labels) if _form(name) in (_PREFIXED, _BARE)]
    types = {name for name, label in zip(names, read_labels(names), strict=True) if label.kind == name}
    forms = Counter(_BARE if label in types else _form(label) for label in labels)
    form = max([_PREFIXED, _BARE, "B"], key=forms.__getitem__)
    return form, types if form == _BARE else set()


def _checked(name: str, column: int | None, width: int, line: int) -> int | None:
    if column is not None and column not in range(-width, width):
        remedy = f" is not one of the file's columns. Give a number from 0 to {width - 1}."
        raise RowValueError(line, Message(Option(name, column), remedy))
    return None if column is None else int(column) % width


def _could_be_words(column: Sequence[str]) -> bool:
    """Before the words may stand their numbers, their positions, or the name of their document."""
    repeats = sum(map(str.__eq__, column, column[1:]))
    return repeats < len(column) / 2 and _share(re.compile(r"\d[\d.:-]*").fullmatch, column) < 0.75


def _holds_codes(column: Sequence[str]) -> bool:
    """A corpus may be published without its words. Then `_`, their numbers or their parts of speech come first."""
    values = set(column)
    return len(values) < min(len(column) / 3, _MOST_CODES) and all(v.isascii() and v == v.upper() for v in values)


def _label_column(columns: list[tuple[str, ...]], word: int | None, line: int, is_conllu: bool) -> int | None:
    # Half will do, so that a mistyped label gets an error of its own, and types without a prefix are found by their O.
    found = [at for at, column in enumerate(columns) if at != word and _share(is_sure_label, column) >= 0.5]
    if is_conllu:  # where B, E and S may be parts of speech, as they are in Italian
        found = [at for at in found if {OUTSIDE, _PREFIXED} & set(map(_form, set(columns[at])))]
    kinds = {at: {read_label(label).kind for label in set(columns[at])} - {None} for at in found}
    found = [at for at in found if not kinds[at] or _share(_CHUNKS.__contains__, list(kinds[at])) <= 0.5] or found
    if len(found) == 1 or (is_conllu and not found):
        return found[0] if found else None
    if len(columns) == 1:
        problem = (
            f"{columns[0][0]!r:.60} is one column. Write each word, then a tab or a space, then a label such as O."
        )
        raise RowValueError(line, problem)
    problem = "several columns hold labels" if found else "no column holds mostly labels such as O and B-PER"
    raise _question(problem, "label_column", columns, found or range(len(columns))[-5:], line)


def _question(problem: str, name: str, columns: list[tuple[str, ...]], among: Iterable[int], line: int) -> Exception:
    choices: list[str | Option] = []
    for at in among:
        seen = [cell[:20] for cell, _ in Counter(columns[at]).most_common(3)]
        choices += [" or " if choices else "", Option(name, at), f" for {seen}"]
    return RowValueError(line, Message(f"{problem}. Choose one: ", *choices, "."))
