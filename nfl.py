"""The classifier, the two penalties, and the variants of NFL (section 4 and Figure 2).

M_θ is the encoder in training, and M_θ₀ is the pretrained one. Shapes are as in encoder.py, with C classes.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

if TYPE_CHECKING:
    from encoder import Batch, Encoder

INIT_STD = 0.02


def output_penalty(hidden: Tensor, initial: Tensor, batch: "Batch | Tensor") -> Tensor:
    """NFL-CO's penalty for each text, [N], from the last layers [R, W, D] of M_θ and of M_θ₀.

    With one text in each row, as transformers has them, give the attention mask in place of a Batch.
    """
    # Eq. 2:  Σ_m cos-dist(M_θ(w_m), M_θ₀(w_m)), over the tokens w_m of a text
    distance = 1 - F.cosine_similarity(hidden.float(), initial.float(), dim=-1)  # [R, W]
    return mean_of_each_text(distance, batch)  # the authors' code takes the mean, where the paper prints the sum


def mean_of_each_text(values: Tensor, batch: "Batch | Tensor") -> Tensor:
    """[N], from a value for each token, [R, W]."""
    if isinstance(batch, Tensor):
        in_text = batch
    else:
        texts = torch.arange(len(batch.first), device=values.device)
        in_text = batch.segments.flatten() == texts[:, None]  # [N, R·W]; padding is in no text
        values = values.flatten()
    return (in_text * values).sum(1) / in_text.sum(1)


def parameter_penalty(weights: list[Tensor], initial: list[Tensor]) -> Tensor:
    """NFL-CP's penalty, from the weights θ and their initial values θ₀."""
    # Eq. 3:  Σ_i (θ^i − θ₀^i)²
    squares = [F.mse_loss(now, then, reduction="sum") for now, then in zip(weights, initial, strict=True)]
    return torch.stack(squares).sum()


def constrained_weights(encoder: nn.Module) -> list[Tensor]:
    """The θ of Eq. 3: the matrices. As in the authors' code, biases and LayerNorms stay free."""
    return [weight for weight in encoder.parameters() if weight.dim() > 1]


@dataclass(frozen=True)
class Variant:
    """A way to train. Its defaults override those of the preset in train.py. One with a penalty must give `lam`."""

    summary: str
    trains: Literal["encoder", "prompts", "head"]  # the head is always trained
    defaults: dict[str, Any]  # for a few thousand rows
    paper_defaults: dict[str, Any] | None = None  # with --preset paper these take their place
    output_penalty: Callable[[Tensor, Tensor, "Batch"], Tensor] | None = None
    parameter_penalty: Callable[[list[Tensor], list[Tensor]], Tensor] | None = None


# Figure 2. `defaults` are ours. `paper_defaults` have the epochs of Appendix A, and the λ, `lam`, of Appendix C.
VARIANTS = {
    "finetune": Variant("train everything: the baseline", trains="encoder", defaults={}),
    "nfl-f": Variant(
        "freeze the encoder",
        trains="head",
        defaults={"epochs": 50, "dropout": 0.0},
        paper_defaults={"epochs": 20},
    ),
    "nfl-co": Variant(
        "constrain the encoder's outputs",
        trains="encoder",
        output_penalty=output_penalty,
        defaults={"lam": 10},
        paper_defaults={"lam": 15_000},
    ),
    "nfl-cp": Variant(
        "constrain the encoder's parameters",
        trains="encoder",
        parameter_penalty=parameter_penalty,
        defaults={"lam": 1, "bias_lr": 1e-3},  # the biases are free of the penalty, so they can learn the task fast
        paper_defaults={"lam": 15_000},
    ),
    "nfl-pt": Variant(
        "freeze the encoder, and tune prompts",
        trains="prompts",
        # A fast head would take the shortcut before the prompts have learnt the task.
        defaults={"lr": 1e-2, "head_lr": 1e-4, "batch_size": 8},
        paper_defaults={"epochs": 100, "lr": 5e-3, "head_lr": 1e-3},  # the authors give no rates, so these are ours
    ),
}


class Head(nn.Module):
    """RoBERTa's classification head, the paper's C_φ."""

    def __init__(self, hidden: int, classes: int, dropout: float) -> None:
        super().__init__()
        self.dense = nn.Linear(hidden, hidden)
        self.out_proj = nn.Linear(hidden, classes)
        self.dropout = nn.Dropout(dropout)
        for layer in (self.dense, self.out_proj):
            nn.init.normal_(layer.weight, std=INIT_STD)
            nn.init.zeros_(layer.bias)

    def forward(self, features: Tensor) -> Tensor:
        features = torch.tanh(self.dense(self.dropout(features)))
        return self.out_proj(self.dropout(features))


class Classifier(nn.Module):
    """The paper's f: an encoder, and a head on its first token. Only what the variant trains requires a gradient."""

    def __init__(
        self,
        encoder: "Encoder",
        classes: int,
        method: str,
        prompts: int = 40,
        head: nn.Module | None = None,
        prompt_dropout: float = 0.0,
    ) -> None:
        super().__init__()
        config = encoder.config
        self.variant = VARIANTS[method]
        self.encoder = encoder.requires_grad_(self.variant.trains == "encoder")
        self.head = head or Head(config.hidden, classes, config.dropout)
        self.prompts: nn.Parameter | None = None
        self.prompt_dropout = nn.Dropout(prompt_dropout)
        if self.variant.trains == "prompts":  # keys and values for every layer; encoder.attend puts them to use
            shape = (config.layers, 2, config.heads, prompts, config.hidden // config.heads)
            self.prompts = nn.Parameter(INIT_STD * torch.randn(shape))

    def trained(self) -> dict[str, nn.Parameter]:
        return {name: parameter for name, parameter in self.named_parameters() if parameter.requires_grad}

    def copy_of_trained(self) -> dict[str, Tensor]:
        return {name: parameter.detach().clone() for name, parameter in self.trained().items()}

    def current_prompts(self) -> Tensor | None:
        return None if self.prompts is None else self.prompt_dropout(self.prompts)

    def features(self, batch: "Batch") -> Tensor:
        """[N, D]: the encoder's output at each text's first token."""
        return self.encoder.features(batch, self.current_prompts())

    def forward(self, inputs: "Batch | Tensor") -> Tensor:
        """Logits [N, C] for a batch of texts, or for their features if those are already known."""
        features = inputs if isinstance(inputs, Tensor) else self.features(inputs)
        with torch.autocast(features.device.type, enabled=False):  # the head is small, so it stays in fp32
            return self.head(features.float())


class Targets(NamedTuple):
    """Only the toolkit's baselines weight their rows, or add an expert's logits."""

    labels: Tensor  # [N]
    weights: Tensor  # [N] each text's share of the loss: 1 / N in the paper
    offsets: Tensor  # [N, C] added to the logits: 0 in the paper


class Objective(nn.Module):
    """A variant's loss. Build it before training, because it remembers the encoder as M_θ₀."""

    def __init__(self, model: Classifier, lam: float) -> None:
        super().__init__()
        self.model = model
        self.lam = lam
        if model.variant.output_penalty:  # it compares outputs with those of a frozen copy, which has no dropout
            self.frozen = copy.deepcopy(model.encoder).requires_grad_(False).eval()
        if model.variant.parameter_penalty:
            self.weights = constrained_weights(model.encoder)
            self.initial = [weight.detach().clone() for weight in self.weights]

    def forward(self, inputs: "Batch | Tensor", targets: Targets) -> Tensor:
        """The cross-entropy, plus λ times any penalty on the outputs."""
        model = self.model
        penalties: Tensor | float = 0.0
        if model.variant.output_penalty and not isinstance(inputs, Tensor):
            # This needs the output of every token, where the other variants need only the first.
            initial = self.frozen(inputs)
            hidden = model.encoder(inputs, model.current_prompts())
            penalties = model.variant.output_penalty(hidden, initial, inputs)
            logits = model(model.encoder.pool(hidden, inputs))
        else:
            logits = model(inputs)
        cross_entropy = F.cross_entropy(logits + targets.offsets, targets.labels, reduction="none")
        return (targets.weights * (cross_entropy + self.lam * penalties)).sum()

    def add_parameter_penalty_gradient(self) -> None:
        """Add the gradient of λ times any penalty on the parameters. train.py's step says why it is a separate call."""
        if penalty := self.model.variant.parameter_penalty:
            (self.lam * penalty(self.weights, self.initial)).backward()
