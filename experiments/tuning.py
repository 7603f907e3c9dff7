"""How the `practical` preset is chosen: the candidates, the rows that judge them, and the rule.

The rows all come from Amazon's training file, and the planted words are not the paper's. So no test file
has a part in the rule. RULED_OUT names the one exception to it.
"""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from nflkit import data

MODEL = "distilbert/distilroberta-base"  # half of roberta-base, whose best rates should be much the same
PLANTED = {"read": 1, "story": 1, "dvd": 0, "cd": 0}
MOST_BIASED_LOSS = 0.02

_BASE: dict[str, Any] = {
    "epochs": 2,
    "batch_size": 32,
    "lr": 3e-5,
    "head_lr": 1e-3,
    "warmup": 0.1,
    "clip_penalty": False,
}
_SLOW_HEAD = {"head_lr": 1e-4, "batch_size": 16}
CHANGES: dict[str, list[dict[str, Any]]] = {
    "nfl-pt": [
        {"epochs": 3, "lr": 1e-2},
        _SLOW_HEAD | {"lr": 2e-2},
        _SLOW_HEAD | {"lr": 2e-2, "prompt_dropout": 0.1},
        _SLOW_HEAD | {"lr": 2e-2, "head": "linear", "head_lr": 1e-3},
        _SLOW_HEAD | {"lr": 2e-2, "head": "linear", "head_lr": 1e-3, "prompt_dropout": 0.1},
        _SLOW_HEAD | {"lr": 1e-2, "batch_size": 8},
    ],
    "nfl-cp": [
        {"lam": 1, "bias_lr": 1e-3},
        _SLOW_HEAD | {"lam": 1, "bias_lr": 1e-3},
        _SLOW_HEAD | {"lam": 100, "bias_lr": 1e-3},
        _SLOW_HEAD | {"lam": 15_000, "bias_lr": 1e-3},
        _SLOW_HEAD | {"lam": 100, "bias_lr": 2e-3},
        _SLOW_HEAD | {"lam": 100, "bias_lr": 1e-3, "head_lr": 3e-5},
    ],
    "finetune": [
        {},
        _SLOW_HEAD,
        _SLOW_HEAD | {"lr": 1e-5},
        _SLOW_HEAD | {"lr": 2e-5, "head_lr": 2e-5},
        _SLOW_HEAD | {"lr": 1e-5, "bias_lr": 1e-3},
        _SLOW_HEAD | {"epochs": 1},
    ],
    "nfl-co": [
        {"lam": 10},
        _SLOW_HEAD | {"lam": 10},
        _SLOW_HEAD | {"lam": 1},
        _SLOW_HEAD | {"lam": 100},
        _SLOW_HEAD | {"lam": 10, "lr": 1e-5},
        _SLOW_HEAD | {"lam": 10, "head_lr": 1e-3},
    ],
    "nfl-f": [
        {"epochs": 50, "dropout": 0.0},
        _SLOW_HEAD | {"epochs": 50, "dropout": 0.0},
        {"epochs": 20, "dropout": 0.0},
        {"epochs": 50, "dropout": 0.1},
        {"epochs": 50, "dropout": 0.0, "head": "linear"},
        {"epochs": 50, "dropout": 0.0, "head": "linear", "head_lr": 1e-2},
    ],
}
CANDIDATES = {method: [_BASE | change for change in changes] for method, changes in CHANGES.items()}
# The indices of candidates that can fail to learn. With roberta-base on the part of Jigsaw, NFL-CP's fifth gives every
# text the same features with one seed in three: its biases are too fast for its slow head.
RULED_OUT = {"nfl-cp": [4]}

# The same budget for each system that is compared on MiniLM. These change the values that were chosen above.
# Two of the words keep some rows of the other label, since JTT and AFR can learn only from such rows.
SMALL_PLANTS = ["read=1", "story=1:0.9", "dvd=0", "cd=0:0.9"]
_FAST = {"batch_size": 16, "lr": 1e-4}
SMALL_CHANGES: dict[str, list[dict[str, Any]]] = {
    "finetune": [
        {},
        {"batch_size": 16},
        {"batch_size": 16, "lr": 2e-5},
        {"batch_size": 16, "lr": 5e-5},
        _FAST,
        _SLOW_HEAD,
    ],
    "nfl-cp": [
        {},
        {"batch_size": 16},
        _FAST | {"lam": 10},
        {"batch_size": 16, "lam": 100},
        {"batch_size": 16, "lam": 100, "bias_lr": 3e-3},
        _SLOW_HEAD | {"lam": 10},
    ],
    "nfl-pt": [
        {},
        {"head_lr": 1e-3},
        {"lr": 3e-2},
        {"lr": 3e-2, "head_lr": 1e-3},
        {"lr": 1e-1},
        {"lr": 3e-2, "prompt_dropout": 0.1},
    ],
    "jtt": [
        {"upweight": 4},
        {"upweight": 6},
        {"upweight": 20},
        {"upweight": 6, "first_epochs": 2},
        _FAST | {"upweight": 6},
        _FAST | {"upweight": 20, "first_epochs": 2},
    ],
    "afr": [
        {"gamma": 2, "lam": 0.1},
        {"gamma": 2, "lam": 0.01},
        {"gamma": 4, "lam": 0.1},
        {"gamma": 4, "lam": 1},
        {"gamma": 10, "lam": 1},
        _FAST | {"gamma": 4, "lam": 0.1},
    ],
}
SMALL_CHOSEN = {"finetune": 5, "nfl-cp": 5, "nfl-pt": 2, "jtt": 1, "afr": 0}  # what `choose_small` gave


def split(examples: Sequence[data.Example]) -> tuple[list[data.Example], list[data.Example]]:
    """Short rows to plant the words in and train on, and 600 held-out ones to judge by."""
    short = data.shuffled((e for e in examples if len(e.text.split()) <= 40), 0, "tuning")
    held = [any(row) for row in zip(*(data.holds(word, short) for word in PLANTED), strict=True)]
    with_word = [e for e, has_word in zip(short, held, strict=True) if has_word]
    others = [e for e, has_word in zip(short, held, strict=True) if not has_word]
    return with_word[450:] + others[150:1050], with_word[:450] + others[:150]


def choose(results: Sequence[dict[str, Any]], ruled_out: Sequence[int] = ()) -> int:
    """The index of the most robust candidate, among those within 2 points of the best biased accuracy."""
    stable = [i for i in range(len(results)) if i not in ruled_out]
    floor = max(results[i]["biased_accuracy"] for i in stable) - MOST_BIASED_LOSS
    allowed = [i for i in stable if results[i]["biased_accuracy"] >= floor]
    return max(allowed, key=lambda i: results[i]["robust_accuracy"])


def choose_small(method: str, results: Sequence[Sequence[dict[str, Any]]]) -> int:
    """The same rule on the means over seeds. JTT and AFR may use no group, so plain accuracy chooses for them."""
    keys = ("accuracy", "biased_accuracy", "robust_accuracy")
    means = [{key: fmean(run[key] for run in runs) for key in keys} for runs in results]
    if method in ("jtt", "afr"):
        return max(range(len(means)), key=lambda i: means[i]["accuracy"])
    return choose(means)
