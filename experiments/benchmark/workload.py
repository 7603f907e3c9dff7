"""What the contenders work on. A turn is what one of them does between two readings of the clock."""

from dataclasses import dataclass

import numpy as np

from nflkit import data
from nflkit.encoder import Config
from nflkit.errors import UserError
from nflkit.models.checkpoint import Pretrained, open_model
from nflkit.models.tokenization import tokenize
from nflkit.runtime import Runtime
from nflkit.tables.datasets import FileFormat, load_examples

BATCH = 32
PROMPTS = 40
GPU_STEPS = 16  # in a turn; a CPU takes one
TURNS = 4  # in a round. Every round repeats the same turns.
# The matrix products that a task needs, in forward passes
PASSES = {"finetune": 3, "nfl-co": 4, "nfl-cp": 3, "nfl-pt": 2, "predict": 1, "vocabulary": 1}

Texts = list[tuple[list[int], int]]  # token ids and a label
Turn = list[Texts]  # some batches


@dataclass(frozen=True)
class Setup:
    model: str
    texts: Texts  # the whole file
    runtime: Runtime

    @property
    def classes(self) -> int:
        return 1 + max(label for _, label in self.texts)


def read_setup(source: str, model: str, runtime: Runtime) -> Setup:
    examples = load_examples(source, FileFormat(), 0).train
    if len(examples) < BATCH:
        raise UserError(f"{source} has fewer than {BATCH} rows: give a larger file")
    base = open_model(model)
    longest = min(512, base.config.max_length) - PROMPTS  # PEFT's prompts take up positions
    tokens, _ = tokenize(base.tokenizer, [example.text for example in examples], longest)
    return Setup(model, [(ids.tolist(), e.label) for ids, e in zip(tokens, examples, strict=True)], runtime)


def make_round(name: str, task: str, setup: Setup, base: Pretrained) -> list[Turn]:
    """A contender's turns. All get the same texts in a round: `best` grouped by length, and the others at random."""
    steps = 1 if setup.runtime.device.type == "cpu" else GPU_STEPS
    if task == "vocabulary":
        first, last = base.tokenizer.encode("").ids
        size = BATCH if name == "recipe" else 32 * BATCH * steps  # a full sample, entry by entry, would take minutes
        drawn = np.random.default_rng(0).integers(base.tokenizer.get_vocab_size(), size=(TURNS, size))
        return [[[([first, i, last], 0) for i in ids]] for ids in drawn.tolist()]

    # Group the whole file by length, and take groups at even distances: together they stand for the file.
    count = TURNS * steps * (4 if task == "predict" else 1)
    by_length = sorted(setup.texts, key=lambda text: len(text[0]))
    starts = [int((i + 0.5) / count * (len(by_length) - BATCH)) for i in range(count)]
    groups = [by_length[start : start + BATCH] for start in starts]
    if name in ("best", "compiled"):
        return [groups[i::TURNS] for i in range(TURNS)]
    if task == "predict":  # a turn is one call, which may sort its texts for itself
        return [_mixed(groups[i::TURNS]) for i in range(TURNS)]
    batches = _mixed(groups)
    return [batches[i::TURNS] for i in range(TURNS)]


def _mixed(groups: list[Texts]) -> list[Texts]:
    texts = data.shuffled([text for group in groups for text in group], 0, "bench")
    return [texts[start : start + BATCH] for start in range(0, len(texts), BATCH)]


def count_texts(turn: Turn) -> int:
    return sum(len(batch) for batch in turn)


def count_operations(turn: Turn, task: str, config: Config) -> int:
    """The multiplications and additions in the linear layers, for the real tokens alone."""
    for_a_token = PASSES[task] * 2 * config.layers * config.hidden * (4 * config.hidden + 2 * config.intermediate)
    return for_a_token * sum(len(ids) for batch in turn for ids, _ in batch)
