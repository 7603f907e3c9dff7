"""The classifiers that the audit can examine: a run, a model for `transformers`, or a Python function."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from nflkit.errors import UserError, import_extra
from nflkit.runs import Run
from nflkit.runs.prediction import TextClassifier
from nflkit.runtime import Runtime


class Audited(NamedTuple):
    name: str
    labels: list[str]
    probabilities: Callable[[list[str]], Tensor]  # [texts, labels]


def of_run(run: Run, runtime: Runtime) -> Audited:
    model = TextClassifier.of(run, runtime)
    return Audited(model.name, run.labels, lambda texts: model.logits(texts, "swapping words").double().softmax(-1))


def of_transformers(name: str, runtime: Runtime) -> Audited:
    if (Path(name) / "run.json").exists():
        raise UserError(f"{name} is a run folder: give it to --run")
    transformers = import_extra("transformers", "transformers")
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        model, loading = transformers.AutoModelForSequenceClassification.from_pretrained(
            name, trust_remote_code=False, output_loading_info=True
        )
    except (OSError, ValueError) as error:
        cause = str(error).splitlines()[0]
        raise UserError(f"transformers cannot load {name} ({cause}): check --classifier") from error
    if loading["missing_keys"]:
        raise UserError(f"{name} has no trained classification head: give --classifier a fine-tuned model")
    model = model.to(runtime.device).eval()
    longest = min(512, tokenizer.model_max_length, getattr(model.config, "max_position_embeddings", 514) - 2)
    at_once = 32 if tokenizer.pad_token else 1
    labels = [str(label) for _, label in sorted(model.config.id2label.items())]

    @torch.no_grad()
    def probabilities(texts: list[str]) -> Tensor:
        logits = torch.empty(len(texts), len(labels), dtype=torch.float64)
        for rows in torch.tensor([len(text) for text in texts]).argsort().split(at_once):
            options = {"padding": at_once > 1, "truncation": True, "max_length": longest, "return_tensors": "pt"}
            inputs = tokenizer([texts[row] for row in rows], **options).to(runtime.device)
            with torch.autocast(runtime.device.type, torch.bfloat16, enabled=runtime.bf16):
                logits[rows] = model(**inputs).logits.cpu().double()
        # A single output is the log-odds of its label against the rest.
        return (logits if len(labels) > 1 else torch.cat([0 * logits, logits], dim=1)).softmax(-1)

    return Audited(name, labels if len(labels) > 1 else [f"not {labels[0]}", *labels], probabilities)


def of_function(function: Callable[[list[str]], Any], labels: Sequence[str], example: str) -> Audited:
    """For each text, the function gives probabilities in the order of `labels`, or a dict of them by label."""

    def results(texts: list[str]) -> list[Any]:
        given = function(texts)
        rows = given.tolist() if hasattr(given, "tolist") else list(given)
        return [row.get("probabilities", row) if isinstance(row, Mapping) else row for row in rows]  # a Predictor's

    first = results([example])
    keys = list(first[0]) if first and isinstance(first[0], Mapping) else None
    names = [str(key) for key in keys] if keys else list(labels)

    def probabilities(texts: list[str]) -> Tensor:
        advice = f"the classifier must give a probability for each of its {len(names)} labels, for each text"
        rows = results(texts)
        try:
            table = torch.tensor([[row[key] for key in keys] for row in rows] if keys else rows, dtype=torch.float64)
        except (KeyError, TypeError, ValueError) as error:
            raise UserError(advice) from error
        if table.shape != (len(texts), len(names)) or not ((table >= 0) & (table <= 1)).all():
            raise UserError(advice)
        return table

    probabilities([example])
    return Audited(getattr(function, "__name__", type(function).__name__), names, probabilities)
