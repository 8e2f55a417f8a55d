"""What must hold for windows of tagged text, checked token by token. scripts/checks shares it."""

import re
import unicodedata

LIBRARY_MODELS = [
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "answerdotai/ModernBERT-base",
    "openai-community/gpt2",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "google-t5/t5-small",
]
# The side that is cut, max_length and stride.
WINDOW_SETTINGS = [
    ("right", 17, 0),
    ("right", 20, 8),
    ("right", 32, 4),
    ("right", 64, 16),
    ("left", 20, 3),
    ("left", 24, 0),
]


def is_nested(ids, closers):
    waiting = []
    for id in ids:
        if id in closers:
            waiting.append(closers[id])
        elif id in closers.values() and (not waiting or waiting.pop() != id):
            return False
    return not waiting


def tags_at_each_token(tokenizer, ids, offsets):
    """For each text token, its offsets and the sorted tags open there. The row must be balanced."""
    openers = dict(tokenizer.tag_ids.values())
    waiting, tokens = [], []
    for id, span in zip(ids, offsets, strict=True):
        if id in openers:
            waiting.append(openers[id])
        elif id in openers.values():
            assert id in waiting, "a stray closer"
            waiting.remove(id)
        elif span[0] != span[1]:
            tokens.append(((id, *span), sorted(waiting)))
    assert not waiting, "an unclosed opener"
    return tokens


def tags_from_spans(tokenizer, ids, offsets, spans):
    closers = dict(tokenizer.tag_ids.values())
    tokens = enumerate(zip(ids, offsets, strict=True))
    return [
        ((id, *span), sorted(closers[tag] for start, end, tag in spans if start <= at < end))
        for at, (id, span) in tokens
        if span[0] != span[1]
    ]


def check_windows(tokenizer, text, max_length, stride, tag_tokens=True, **options):
    """Returns the number of windows."""

    def rows(**more):
        result = tokenizer([text], return_offsets_mapping=True, tag_tokens=tag_tokens, verbose=False, **options, **more)
        columns = [result[name] for name in ("input_ids", "offset_mapping", "tag_spans") if name in result]
        read = tags_at_each_token if tag_tokens else tags_from_spans
        return result["input_ids"], [read(tokenizer, *row) for row in zip(*columns, strict=True)]

    _, (whole,) = rows()
    ids, windows = rows(truncation=True, max_length=max_length, stride=stride, return_overflowing_tokens=True)
    assert max(map(len, ids)) <= max_length
    before = dict(whole)
    assert {token for window in windows for token, _ in window} == set(before), "a text token is in no window"
    for window in windows:
        assert window == [(token, before[token]) for token, _ in window], "a token's tags changed"
    assert rows(truncation=True, max_length=max_length)[0] == ids[:1], "plain truncation is not the first window"
    return len(ids)


def as_spans(markup):
    """Nested markup as its plain text and character spans."""
    text, spans, waiting = "", [], []
    for part in re.split("(<[^>]*>)", markup):
        if part.startswith("</"):
            waiting.pop()[1] = len(text)
        elif part.startswith("<"):
            spans.append([len(text), None, part[1:-1]])
            waiting.append(spans[-1])
        else:
            text += part
    return text, spans


WORDS = ["a", "the", "Lovelace", "unaffable", "1843", "é", "naïve", "中国", "🦉", ",", "(", "x-ray", "don't"]


def random_markup(rng, names, in_words=True, faults=0.0):
    """Words under nested tags. Without `in_words`, a space parts every tag from the next word."""
    parts, waiting = [], []
    for _ in range(rng.randint(0, 30)):
        if rng.random() < faults:
            parts.append(f"<{rng.choice(['', '/'])}{rng.choice(names)}>")
        elif rng.random() < 0.2 and len(waiting) < 3:
            waiting.append(rng.choice(names))
            parts.append(f"<{waiting[-1]}>")
        elif rng.random() < 0.3 and waiting:
            parts.append(f"</{waiting.pop()}>")
        else:
            parts.append(rng.choice(WORDS) + rng.choice(["", " ", " ", " ", "  ", "\n"] if in_words else " "))
    return "".join(parts) + "".join(f"</{name}>" for name in reversed(waiting))


def plain_word_starts(text, offsets, word_ids):
    """For each token, whether it starts a word by docs/reference/spans.md. The text has no combining marks."""

    def joins(at):
        return at > 0 and re.match(r"[^\W_][-.'’&@_][^\W_]", text[at - 1 : at + 2])

    def breaks(at):
        kinds = [unicodedata.category(c)[0] for c in text[at - 1 : at + 1]]
        if text[at - 1].isspace() or any("CJK" in unicodedata.name(c, "") for c in text[at - 1 : at + 1]):
            return True
        if kinds[1] in "PS":
            return not joins(at) or bool(re.match(r"['’]s(?![^\W_])", text[at:]))
        return kinds[0] in "PS" and not joins(at - 1)

    starts, reach, follows_space = [], 0, False
    for number, (start, end) in enumerate(offsets):
        is_own = number == 0 or word_ids[number] != word_ids[number - 1]
        start = end - len(text[start:end].lstrip())
        if start == end:
            starts.append(follows_space := is_own)
        else:
            starts.append(start >= reach and (is_own or (not follows_space and breaks(start))))
            reach, follows_space = end, False
    return starts


def has_joint(markup):
    """Whether nested markup parts its text: by an empty tag, or by a closer and an opener between two words."""
    letter, tags = r"[^\W_\u4e00-\u9fff]", r"(?:</?\w+>)*"
    return bool(re.search(rf"<\w+></\w+>|{letter}{tags}</\w+><\w+>{tags}{letter}", markup))
