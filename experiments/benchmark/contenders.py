"""What is timed: this project, with all its tricks or without one, and the texts that every contender gets."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from nflkit import data
from nflkit.encoder import Batch
from nflkit.models.checkpoint import open_model
from nflkit.models.tokenization import tokenize
from nflkit.neighbors import Space
from nflkit.nfl import Classifier
from nflkit.runtime import Runtime, cpu, used_words
from nflkit.settings import Settings, reading
from nflkit.tables.datasets import load_examples
from nflkit.train import Trainer

TASKS = ("finetune", "nfl-co", "nfl-cp", "nfl-pt", "predict", "vocabulary")
BATCH, PROMPTS, LAMBDA, RATE = 32, 40, 100, 3e-5
TURNS = 4  # in a round. Every round repeats the same turns.
Turn = list[list[data.Tokens]]  # the batches between two readings of the clock
Work = Callable[[Turn], Any]


class Setup(NamedTuple):
    model: str
    texts: list[data.Tokens]
    runtime: Runtime


def read_setup(source: str, model: str, runtime: Runtime) -> Setup:
    base, texts = open_model(model), [example.text for example in load_examples(reading(data=source)).train]
    longest = base.usual_length - PROMPTS  # PEFT's prompts take up positions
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


def _padded(runtime: Runtime, texts: Sequence[data.Tokens]) -> Batch:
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
    "dropout": ("finetune", cpu.FastDropout, "dropout", staticmethod(F.dropout)),
    "attention": ("finetune", cpu.FastDropout, "attention", staticmethod(F.scaled_dot_product_attention)),
    "used-words": ("finetune", used_words, "only_used_words", lambda encoder, texts: nullcontext()),
    "first-tokens": ("finetune", Classifier, "features", _from_all_tokens),
    "cast-once": ("nfl-pt", Runtime, "place", lambda runtime, module: module.to(runtime.device)),
    "plain-attention": ("predict", cpu, "_SHORT_ROW", 0),
}


@contextmanager
def ours(task: str, setup: Setup, without: str = "") -> Iterator[Work]:
    """It makes the calls that the scripts make."""
    with mock.patch.object(*TRICKS[without][1:]) if without in TRICKS else nullcontext():
        runtime, base = setup.runtime, open_model(setup.model)
        if task == "vocabulary":
            space = Space(base.encoder(), base.tokenizer, runtime)
            yield lambda turn: space.entry_vectors(torch.tensor([text[1] for text in turn[0]]))
            return
        model = runtime.place(Classifier(base.encoder(), 2, "nfl-f" if task == "predict" else task, PROMPTS))
        if task == "predict":
            yield lambda turn: runtime.map_texts(model.eval(), [text for batch in turn for text in batch])
            return
        with used_words.only_used_words(model.train().encoder, setup.texts):
            settings = Settings(task, lr=RATE, head_lr=RATE, lam=LAMBDA, clip_penalty=False)
            trainer = Trainer(model, settings, runtime)
            step = runtime.graphed(trainer.step, trainer.optimizer, model.encoder, settings)

            def learn(texts: list[data.Tokens]) -> Tensor:
                rows = data.Rows.of(texts, [len(text) % 2 for text in texts])  # any labels take the same time
                return step(*runtime.batch(rows, list(range(len(texts)))))

            yield lambda turn: [learn(batch) for batch in turn]
