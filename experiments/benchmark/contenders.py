"""What is timed: this project, with all its tricks or without one, and the texts that every contender gets."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from nflkit import data, speed, train
from nflkit.encoder import Batch, Tokens
from nflkit.models.checkpoint import open_model
from nflkit.models.tokenization import tokenize
from nflkit.neighbors import Space
from nflkit.nfl import Classifier
from nflkit.rows.dataset import Splitting, load_dataset
from nflkit.rows.sources import Sources
from nflkit.runtime import Runtime
from nflkit.tables.reading import Reading

TASKS = ("finetune", "nfl-co", "nfl-cp", "nfl-pt", "predict", "vocabulary")
BATCH, PROMPTS, LAMBDA, RATE = 32, 40, 100, 3e-5
TURNS = 4  # in a round. Every round repeats the same turns.
Turn = list[list[Tokens]]  # the batches between two readings of the clock
Work = Callable[[Turn], Any]


class Setup(NamedTuple):
    model: str
    texts: list[Tokens]
    runtime: Runtime


def read_setup(source: str, model: str, runtime: Runtime) -> Setup:
    base = open_model(model)
    texts = [row.text for row in load_dataset(Sources(source), Reading(), Splitting()).train]
    longest = train.max_length_for(base, None) - PROMPTS  # PEFT's prompts take up positions
    return Setup(model, tokenize(base.tokenizer, texts, longest)[0], runtime)


def make_round(task: str, setup: Setup, by_length: bool) -> list[Turn]:
    """All contenders get the same texts in a round: a peer in batches of like length, and we in random ones."""
    steps = 1 if setup.runtime.device.type == "cpu" else 16
    if task == "vocabulary":
        tokenizer = open_model(setup.model).tokenizer
        first, last = tokenizer.encode("").ids
        drawn = np.random.default_rng(0).integers(tokenizer.get_vocab_size(), size=(TURNS, 1024 * steps))
        return [[[np.array([first, entry, last]) for entry in entries]] for entries in drawn]
    # Groups at even distances in the sorted file together stand for the whole of it.
    count, texts = TURNS * steps * (4 if task == "predict" else 1), sorted(setup.texts, key=len)
    batches = [texts[int((i + 0.5) / count * (len(texts) - BATCH)) :][:BATCH] for i in range(count)]
    if not by_length and task != "predict":  # a prediction sorts its texts for itself
        mixed = data.shuffled([text for batch in batches for text in batch], 0, "bench")
        batches = [mixed[start : start + BATCH] for start in range(0, len(mixed), BATCH)]
    return [batches[turn::TURNS] for turn in range(TURNS)]


def operations(task: str, setup: Setup, turns: list[Turn]) -> float:
    """Those of the encoder's matrix products, if every token and no padding went through every layer."""
    config = open_model(setup.model).config
    weights = config.layers * config.hidden * (4 * config.hidden + 2 * config.intermediate)
    passes = {"finetune": 3, "nfl-cp": 3, "nfl-co": 4, "nfl-pt": 2}.get(task, 1)  # forwards, and back for each gradient
    return 2 * weights * passes * sum(len(text) for turn in turns for batch in turn for text in batch)


def _padded(runtime: Runtime, texts: Sequence[Tokens]) -> Batch:
    """One text in each row."""
    ids = torch.nn.utils.rnn.pad_sequence([torch.from_numpy(text).long() for text in texts], batch_first=True)
    rows, columns = torch.arange(len(texts)), torch.arange(ids.shape[1])
    in_text = columns < torch.tensor([len(text) for text in texts])[:, None]
    return Batch(ids, columns * in_text, 0 * ids, torch.where(in_text, rows[:, None], len(texts)), rows * len(columns))


def _from_all_tokens(model: Classifier, batch: Batch) -> Tensor:
    return model.encoder.pool(model.encoder(batch, model.prompts), batch)


# {a trick: the task on which it is measured, and the attribute that gives way to a plain version}
TRICKS: dict[str, tuple[Any, ...]] = {
    "packing": ("finetune", Runtime, "pack", _padded),
    "dropout": ("finetune", speed.FastDropout, "dropout", staticmethod(F.dropout)),
    "attention": ("finetune", speed.FastDropout, "attention", staticmethod(F.scaled_dot_product_attention)),
    "used-words": ("finetune", speed, "only_used_words", lambda encoder, texts: nullcontext()),
    "first-tokens": ("finetune", Classifier, "features", _from_all_tokens),
    "cast-once": ("nfl-pt", Runtime, "place", lambda runtime, module: module.to(runtime.device)),
    "reordered-weights": ("nfl-pt", speed, "ReorderedWeights", nullcontext),
    "plain-attention": ("predict", speed.PlainAttention, "SHORT_ROW", 0),
}


@contextmanager
def ours(task: str, setup: Setup, without: str = "") -> Iterator[Work]:
    """It makes the calls that the scripts make."""
    with mock.patch.object(*TRICKS[without][1:]) if without in TRICKS else nullcontext():
        runtime = setup.runtime
        base = open_model(setup.model)
        if task == "vocabulary":
            space = Space(base.encoder(), base.tokenizer, runtime)
            yield lambda turn: space.entry_vectors(torch.tensor([text[1] for text in turn[0]]))
            return
        model = runtime.place(Classifier(base.encoder(), 2, "nfl-f" if task == "predict" else task, PROMPTS))
        if task == "predict":
            runtime.for_prediction(model.encoder)
            yield lambda turn: runtime.map_texts(model.eval(), [text for batch in turn for text in batch])
            return
        with speed.only_used_words(model.train().encoder, setup.texts):
            hyper = train.Hyperparameters(lr=RATE, head_lr=RATE, lam=LAMBDA, clip_penalty=False)
            trainer = train.Trainer(model, hyper, runtime)
            with runtime.graphed(trainer.step, trainer.optimizer) as step:

                def learn(texts: list[Tokens]) -> Tensor:
                    rows = train.Rows.of(texts, [len(text) % 2 for text in texts])  # any labels take the same time
                    for group in trainer.optimizer.param_groups:
                        group["lr"] = RATE
                    return step(*rows.batch(list(range(len(texts))), runtime))

                yield lambda turn: [learn(batch) for batch in turn]
