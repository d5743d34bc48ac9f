"""The files that a command could not use, for the terminal."""

from collections import Counter
from collections.abc import Sequence

from jobs.reports.text import aligned
from pipeline.data.catalogue import LeftOut, tally

_SHOWN_PER_REASON = 10


def left_out_text(left_out: Sequence[LeftOut]) -> str:
    rows, seen = [], Counter[str]()
    for item in sorted(left_out, key=lambda item: item.reason):
        seen[item.reason] += 1
        if seen[item.reason] <= _SHOWN_PER_REASON:
            rows.append([item.file, item.reason, item.detail])
    rest = " --json lists them all." if len(rows) < len(left_out) else ""
    return f"{aligned([['left out', 'why', ''], *rows])}\nIn all: {tally(left_out)}.{rest}"
