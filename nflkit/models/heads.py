"""The heads other than RoBERTa's, and the head of a classifier that `transformers` saved."""

import re

import torch.nn.functional as F
from torch import Tensor, nn

from nflkit.errors import UserError
from nflkit.models.checkpoint import Pretrained
from nflkit.models.checkpoint_files import find, read_config
from nflkit.models.modernbert import NormalisedHead
from nflkit.nfl import INIT_STD, Head

# {the start of a head tensor's name in a run folder: that in transformers}. BERT's pooler is our dense layer.
HEAD_NAMES = {
    "roberta": {},
    "bert": {"classifier.dense": "bert.pooler.dense", "classifier.out_proj": "classifier"},
    "deberta": {"classifier.dense": "pooler.dense", "classifier.out_proj": "classifier"},
    "modernbert": {
        "classifier.dense": "head.dense",
        "classifier.norm": "head.norm",
        "classifier.out_proj": "classifier",
    },
}


class LinearHead(nn.Module):
    """A single layer, as in P-tuning v2 and DFR."""

    def __init__(self, hidden: int, classes: int, dropout: float) -> None:
        super().__init__()
        self.out_proj = nn.Linear(hidden, classes)
        self.dropout = nn.Dropout(dropout)
        nn.init.normal_(self.out_proj.weight, std=INIT_STD)
        nn.init.zeros_(self.out_proj.bias)

    def forward(self, features: Tensor) -> Tensor:
        return self.out_proj(self.dropout(features))


class GeluHead(Head):
    """The head that transformers gives DeBERTa."""

    def forward(self, features: Tensor) -> Tensor:
        return self.out_proj(self.dropout(F.gelu(self.dense(features))))


def make_head(base: Pretrained, kind: str, classes: int, dropout: float) -> nn.Module:
    """`kind` is "linear", "gelu", or "roberta" for the usual one, which in ModernBERT is that family's own."""
    hidden = base.config.hidden
    if kind == "linear":
        return LinearHead(hidden, classes, dropout)
    if base.kind == "modernbert":
        return NormalisedHead(hidden, classes, dropout, base.config.eps)
    return (GeluHead if kind == "gelu" else Head)(hidden, classes, dropout)


def saved_head(base: Pretrained) -> tuple[str, list[str]]:
    """The kind of the checkpoint's head, and its labels."""
    config = base.hub_config
    if not any(name.endswith("ForSequenceClassification") for name in config.get("architectures") or ()):
        raise UserError(f"{base.name} has no classification head: give a run, or a fine-tuned classifier")
    names = config.get("id2label") or {i: f"LABEL_{i}" for i in range(config.get("num_labels", 2))}
    labels = [re.sub(r"^LABEL_(?=\d+$)", "", str(names[i])) for i in sorted(names, key=int)]
    if len(set(labels)) < max(2, len(labels)) or config.get("problem_type") not in (
        None,
        "single_label_classification",
    ):
        raise UserError(f"{base.name} does not choose one of several labels for each text, as our classifiers do")
    activation = {"deberta": "pooler_hidden_act", "modernbert": "classifier_activation"}.get(base.kind, "")
    kind = config.get(activation, "gelu") if activation else "tanh"
    if base.kind == "modernbert" and kind == "gelu" and not config.get("classifier_bias"):
        return "roberta", labels
    if base.kind == "modernbert" or kind not in ("gelu", "tanh"):
        raise UserError(f"{base.name} has a head of an unsupported form: see {activation} in its config.json")
    return "gelu" if kind == "gelu" else "roberta", labels


def saved_max_length(base: Pretrained) -> int:
    """How many tokens of a text the classifier's own tokenizer keeps."""
    path = find(base.name, base.revision, "tokenizer_config.json", optional=True)
    return int((read_config(path) if path else {}).get("model_max_length") or base.config.max_length)


def load_saved_head(base: Pretrained, head: nn.Module) -> None:
    stored = base.tensors()
    weights = {}
    for name, tensor in head.state_dict().items():
        layer, leaf = f"classifier.{name}".rsplit(".", 1)
        theirs = f"{HEAD_NAMES[base.kind].get(layer, layer)}.{leaf}"
        if theirs not in stored or stored[theirs].shape != tensor.shape:
            raise UserError(f"{base.name}: the head's tensor {theirs} is missing, or does not fit id2label")
        weights[name] = stored[theirs]
    head.load_state_dict(weights)
