"""The classifiers that the audit can examine: a run, a model for `transformers`, or a Python function."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from nflkit.errors import UserError, import_extra
from nflkit.intervals import mean_recall, mean_recall_interval, recalls
from nflkit.models.tokenization import tokenize
from nflkit.rows.row import Text
from nflkit.runtime import Runtime
from nflkit.storage.prediction import TextClassifier
from nflkit.storage.run import Run
from nflkit.tables.labels import find_label
from nflkit.terminal import listed, log
from nflkit.text import joined


class Audited(NamedTuple):
    name: str
    labels: list[str]
    probabilities: Callable[[list[Any]], Tensor]  # [texts, labels], for texts or pairs
    count_cut: Callable[[list[Any]], int] = lambda texts: 0  # how many of them are too long to be read in full
    is_sure: bool = False  # whether `labels` are known to be the data's own, as a run's and scikit-learn's are
    has_names: bool = True  # if not, `labels` is only the usual order of a function's columns


def of_run(run: Run, runtime: Runtime) -> Audited:
    model = TextClassifier.of(run, runtime)

    def count_cut(texts: list[Text]) -> int:
        return tokenize(run.base.tokenizer, texts, run.max_length)[1]

    return Audited(
        model.name, run.labels, lambda texts: model.logits(texts, "trying").double().softmax(-1), count_cut, True
    )


def of_transformers(name: str, runtime: Runtime) -> Audited:
    if (Path(name) / "run.json").exists():
        raise UserError(f"{name} is a run folder: give it to --run")
    transformers = import_extra("transformers", "transformers")
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        model, loading = transformers.AutoModelForSequenceClassification.from_pretrained(
            name, trust_remote_code=False, output_loading_info=True
        )
    except Exception as error:  # the errors of its loaders share no base class
        cause = (str(error).splitlines() or [type(error).__name__])[0]
        raise UserError(f"transformers cannot load {name} ({cause}): check --classifier") from error
    if loading["missing_keys"]:
        raise UserError(f"{name} has no trained classification head: give --classifier a fine-tuned model")
    if set(tokenizer.get_vocab().values()) <= set(tokenizer.all_special_ids):
        raise UserError(f"{name} has no tokenizer files: save its tokenizer there with save_pretrained")
    model = model.to(torch.bfloat16 if runtime.bf16 else torch.float32)
    pipeline = transformers.pipeline("text-classification", model, tokenizer=tokenizer, device=runtime.device)
    return _of_pipeline(pipeline, name)


def _of_pipeline(pipeline: Any, name: str) -> Audited:
    """Whatever function the pipeline was made with, the model's config decides between a softmax and sigmoids."""
    config, tokenizer = pipeline.model.config, pipeline.tokenizer
    labels = [str(label) for _, label in sorted(config.id2label.items())]
    if len(set(labels)) < len(labels):
        raise UserError(f"{name} has two labels of the same name: correct id2label in its config.json")
    text_config = config.get_text_config()  # a model of texts and images has one of its own
    positions = getattr(text_config, "max_position_embeddings", -1)  # XLNet has no limit, and says so with -1
    longest = min(512, tokenizer.model_max_length, positions - 2 if positions > 0 else 512)
    # Padding can change a decoder's result, unless it is on the right and the model knows its id.
    can_pad = tokenizer.padding_side == "right" and tokenizer.pad_token_id == text_config.pad_token_id is not None
    # A regression's score is taken as log-odds, whose changes the audit measures.
    is_separate = len(labels) == 1 or config.problem_type in ("regression", "multi_label_classification")
    options = {"top_k": None, "truncation": True, "max_length": longest, "batch_size": 32 if can_pad else 1}

    def probabilities(texts: list[Text]) -> Tensor:
        order = sorted(range(len(texts)), key=lambda i: len(joined(texts[i])))
        inputs = [t if isinstance(t, str) else {"text": t[0], "text_pair": t[1]} for t in map(texts.__getitem__, order)]
        logits = torch.empty(len(texts), len(labels), dtype=torch.float64)
        for row, result in zip(order, pipeline(inputs, function_to_apply="none", **options), strict=True):
            by_label = {str(entry["label"]): entry["score"] for entry in result}
            logits[row] = torch.tensor([by_label[label] for label in labels], dtype=torch.float64)
        scores = logits.sigmoid() if is_separate else logits.softmax(1)
        return scores if len(labels) > 1 else torch.cat([1 - scores, scores], dim=1)

    def count_cut(texts: list[Text]) -> int:
        return sum(len(ids) > longest for ids in tokenizer(texts, verbose=False)["input_ids"])

    return Audited(name, labels if len(labels) > 1 else [f"not {labels[0]}", *labels], probabilities, count_cut)


def of_function(function: Any, labels: Sequence[str], example: Text) -> Audited:
    """For each text, the function gives probabilities: in a list, or in a dict by label. It may be a pipeline."""
    if getattr(function, "task", None) in ("text-classification", "sentiment-analysis"):
        return _of_pipeline(function, function.model.name_or_path or "the pipeline")

    def results(texts: list[Text]) -> list[Any]:
        given = function(texts)
        rows = given.tolist() if hasattr(given, "tolist") else list(given)
        return [row.get("probabilities", row) if isinstance(row, Mapping) else row for row in rows]  # a Predictor's

    first = results([example])
    keys = list(first[0]) if first and isinstance(first[0], Mapping) else None
    own = keys or getattr(getattr(function, "__self__", None), "classes_", None)  # as in scikit-learn's predict_proba
    is_sure = own is not None and (keys is None or set(map(str, keys)) == set(labels))
    names = list(labels) if own is None else [str(name) for name in own]

    def probabilities(texts: list[Text]) -> Tensor:
        advice = f"the classifier must give a probability for each of the {len(names)} labels, for each text"
        rows = results(texts)
        try:
            table = torch.tensor([[row[key] for key in keys] for row in rows] if keys else rows, dtype=torch.float64)
        except (KeyError, TypeError, ValueError) as error:
            raise UserError(advice) from error
        if table.shape != (len(texts), len(names)) or not ((table >= 0) & (table <= 1)).all():
            raise UserError(advice)
        return table

    probabilities([example])
    name = getattr(function, "__name__", type(function).__name__)
    run = getattr(function, "run", None)  # a Predictor's
    count_cut = (lambda texts: tokenize(run.base.tokenizer, texts, run.max_length)[1]) if run else (lambda texts: 0)
    return Audited(name, names, probabilities, count_cut, is_sure, has_names=own is not None)


def match_labels(classifier: Audited, outputs: Tensor, truth: np.ndarray, labels: Sequence[str]) -> list[int | None]:
    """For each of the classifier's columns, the data's label, from its `outputs` for rows whose labels are `truth`.

    A column belongs to the label whose rows raise it most. Names count only if all fit, and none is contradicted.
    """
    if (outputs.amax(0) - outputs.amin(0)).max() < 1e-6:
        raise UserError(f"{classifier.name} gives the same output for every text, so it cannot be audited")
    present = np.unique(truth).tolist()
    means = torch.stack([outputs[truth == label].mean(0) for label in present])  # [labels, columns]
    behaves: list[int | None] = [present[i] for i in means.argmax(0).tolist()]
    named = [find_label(name, labels) for name in classifier.labels]

    def predictions(matched: list[int | None]) -> list[int]:
        """A row is predicted as the column that it raises most above its usual value."""
        return [-1 if matched[i] is None else matched[i] for i in (outputs - means.mean(0)).argmax(1).tolist()]

    least_by_behaviour = mean_recall_interval(recalls(truth.tolist(), predictions(behaves)).values())[0]
    are_words = classifier.has_names and any(character.isalpha() for label in labels for character in label)
    all_fit = set(present) <= set(named) or None not in named
    # A model that follows a shortcut is mostly wrong on reversed rows, so such names always stand.
    if all_fit and (
        classifier.is_sure or are_words or mean_recall(truth.tolist(), predictions(named)) >= least_by_behaviour
    ):
        return named
    if least_by_behaviour <= 1 / len(present):
        raise UserError(
            f"the outputs of {classifier.name}, {listed(classifier.labels)}, do not follow the labels {listed(labels)}:"
            " give the labels its names, or audit it on rows of its own task"
        )
    if all_fit:
        log.warning(
            f"the outputs of {classifier.name} follow the labels in another order than {listed(classifier.labels)}, and"
            " are matched so. If it is just wrong on these rows, give each probability under its label's name"
        )
    return behaves
