"""Where `data.pack` puts each text, so that a batch has little padding."""

import bisect
import math
from collections.abc import Sequence


def choose_layout(lengths: Sequence[int], width_multiple: int, row_multiple: int) -> tuple[list[int], int, int]:
    """Each text's start, the number of rows and their width, which is about that of the longest text."""
    narrowest = math.ceil(max(lengths) / width_multiple) * width_multiple
    widths = range(narrowest, narrowest + 65, width_multiple)
    layouts = {width: best_fit(lengths, width, row_multiple) for width in widths}
    # Wider rows need less padding, but more attention. At a width of about 1,500, attention doubles a token's cost.
    width = min(widths, key=lambda width: layouts[width][1] * width * (1500 + width))
    return *layouts[width], width


def best_fit(lengths: Sequence[int], width: int, row_multiple: int) -> tuple[list[int], int]:
    """Put each text, longest first, in the fullest row that has room. Gives their starts and the number of rows."""
    starts, rows = [0] * len(lengths), 0
    gaps: list[tuple[int, int]] = []  # each row's free room and where it starts, smallest first
    for i in sorted(range(len(lengths)), key=lambda i: -lengths[i]):
        fitting = bisect.bisect_left(gaps, (lengths[i], 0))
        if fitting < len(gaps):
            room, starts[i] = gaps.pop(fitting)
        else:
            room, starts[i] = width, rows * width
            rows += 1
        bisect.insort(gaps, (room - lengths[i], starts[i] + lengths[i]))
    return starts, math.ceil(rows / row_multiple) * row_multiple
