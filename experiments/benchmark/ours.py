"""This project as a contender. It makes the calls that the scripts make."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from benchmark.workload import PROMPTS, Setup, Texts, Turn
from nflkit.data import Tokens
from nflkit.models.checkpoint import open_model
from nflkit.neighbors import Space
from nflkit.nfl import Classifier, Targets
from nflkit.runtime import cpu, used_words
from nflkit.settings import Settings
from nflkit.train import Trainer


def _tokens(texts: Texts) -> list[Tokens]:
    return [np.array(ids, dtype=np.int32) for ids, _ in texts]


@contextmanager
def build(task: str, setup: Setup) -> Iterator[Callable[[Turn], Tensor]]:
    """A function that does the task on one turn."""
    cpu.keep_freed_memory()
    runtime, base, classes = setup.runtime, open_model(setup.model), setup.classes
    if task == "vocabulary":
        space = Space(base.encoder(), base.tokenizer, runtime)
        yield lambda turn: space.entry_vectors(torch.tensor([ids[1] for batch in turn for ids, _ in batch]))
    elif task == "predict":
        model = runtime.place(Classifier(base.encoder(), classes, "nfl-f")).eval()
        yield lambda turn: runtime.map_texts(model, _tokens([text for batch in turn for text in batch]))
    else:
        model = runtime.place(Classifier(base.encoder(), classes, task, PROMPTS)).train()
        with used_words.only_used_words(model.encoder, _tokens(setup.texts)):
            trainer = Trainer(model, Settings(task, lr=3e-5, head_lr=3e-5, lam=100, clip_penalty=False), runtime)
            take_step = runtime.graphed(trainer.step, trainer.optimizer)

            def learn(batch: Texts) -> Tensor:
                labels, weights = torch.tensor([label for _, label in batch]), torch.full((len(batch),), 1 / len(batch))
                targets = Targets(labels, weights, torch.zeros(len(batch), classes))
                return take_step(runtime.send(runtime.pack(_tokens(batch))), runtime.send(targets))

            yield lambda turn: torch.stack([learn(batch) for batch in turn])
