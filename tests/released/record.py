"""Record what version 0.1.0 (commit 1d4b364) offers. Run it only with that commit's Python, to add a call."""

import json
from pathlib import Path

import released_surface
from released_calls import CALLS, as_json


def write(name, entries):
    """One entry a line, with floats rounded to what every platform agrees on."""
    rounded = json.loads(json.dumps(entries), parse_float=lambda number: round(float(number), 5))
    compact = {"ensure_ascii": False, "separators": (",", ":")}
    lines = ",\n".join(f"{json.dumps(key)}:{json.dumps(value, **compact)}" for key, value in rounded.items())
    Path(__file__).with_name(f"{name}.json").write_text(f"{{\n{lines}\n}}\n", encoding="utf-8")


if __name__ == "__main__":
    write("signatures", released_surface.signatures())
    write("attributes", released_surface.attributes())
    write("commands", released_surface.commands())
    write("results", {name: as_json(call()) for name, call in CALLS.items()})
