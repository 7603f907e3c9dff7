"""The classifier and the four NFL variants: what each trains and what it penalises (section 4 and Figure 2).

method     trained             penalty
finetune   encoder and head    none
nfl-f      head                none
nfl-co     encoder and head    Eq. 2, on the encoder's outputs
nfl-cp     encoder and head    Eq. 3, on the encoder's parameters
nfl-pt     prompts and head    none

M_θ is the encoder in training, and M_θ₀ is the pretrained one. Shapes are as in encoder.py, with C classes.
"""

import copy
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nflkit.encoder import Batch, Encoder

FROZEN_ENCODER = ("nfl-f", "nfl-pt")
INIT_STD = 0.02


class Head(nn.Module):
    """RoBERTa's classification head. Without its dense layer it is as small as the head of P-tuning v2."""

    def __init__(self, hidden: int, classes: int, dropout: float, dense: bool) -> None:
        super().__init__()
        self.dense = nn.Linear(hidden, hidden) if dense else None
        self.out_proj = nn.Linear(hidden, classes)
        self.dropout = nn.Dropout(dropout)
        for module in self.modules():
            if isinstance(module, nn.Linear):
                nn.init.normal_(module.weight, std=INIT_STD)
                nn.init.zeros_(module.bias)

    def forward(self, features: Tensor) -> Tensor:
        if self.dense is not None:
            features = torch.tanh(self.dense(self.dropout(features)))
        return self.out_proj(self.dropout(features))


class Classifier(nn.Module):
    """The paper's f: an encoder, and a head on its first token. Only what `method` trains requires a gradient."""

    def __init__(
        self,
        encoder: Encoder,
        classes: int,
        method: str,
        prompts: int = 40,
        head: str = "roberta",
        prompt_dropout: float = 0.0,
    ) -> None:
        super().__init__()
        config = encoder.config
        self.encoder = encoder.requires_grad_(method not in FROZEN_ENCODER)
        make_head = getattr(encoder, "make_head", Head)  # only ModernBERT brings its own
        self.head = make_head(config.hidden, classes, config.dropout, dense=head != "linear")
        self.prompts: nn.Parameter | None = None
        self.prompt_dropout = nn.Dropout(prompt_dropout)
        if method == "nfl-pt":  # keys and values for every layer; encoder.attend puts them to use
            shape = (config.layers, 2, config.heads, prompts, config.hidden // config.heads)
            self.prompts = nn.Parameter(INIT_STD * torch.randn(shape))

    def trained(self) -> dict[str, nn.Parameter]:
        return {name: parameter for name, parameter in self.named_parameters() if parameter.requires_grad}

    def copy_of_trained(self) -> dict[str, Tensor]:
        return {name: parameter.detach().to("cpu", copy=True) for name, parameter in self.trained().items()}

    def features(self, batch: Batch) -> Tensor:
        """[N, D]: the encoder's output at each text's first token."""
        prompts = None if self.prompts is None else self.prompt_dropout(self.prompts)
        return self.encoder.features(batch, prompts)

    def forward(self, inputs: Batch | Tensor) -> Tensor:
        """Logits [N, C] for a batch of texts, or for their features if those are already known."""
        features = inputs if isinstance(inputs, Tensor) else self.features(inputs)
        with torch.autocast(features.device.type, enabled=False):  # the head is small, so it stays in fp32
            return self.head(features.float())


def output_penalty(hidden: Tensor, initial: Tensor, batch: Batch | Tensor) -> Tensor:
    """NFL-CO's penalty for each text, [N], from the last layers [R, W, D] of M_θ and of M_θ₀.

    With one text in each row, as transformers has them, give the attention mask in place of a Batch.
    """
    # Eq. 2:  Σ_m cos-dist(M_θ(w_m), M_θ₀(w_m)), over the tokens w_m of a text
    distance = 1 - F.cosine_similarity(hidden.float(), initial.float(), dim=-1)  # [R, W]
    if isinstance(batch, Tensor):
        in_text = batch
    else:
        texts = torch.arange(len(batch.first), device=hidden.device)
        in_text, distance = batch.segments.flatten() == texts[:, None], distance.flatten()  # [N, R·W] and [R·W]
    # The authors' code takes the mean over tokens, where the paper prints the sum. Padding is in no text.
    return (in_text * distance).sum(1) / in_text.sum(1)


def constrained_weights(encoder: nn.Module) -> list[Tensor]:
    """The θ of Eq. 3: the matrices. As in the authors' code, biases and LayerNorms stay free."""
    return [weight for weight in encoder.parameters() if weight.dim() > 1]


class Targets(NamedTuple):
    labels: Tensor  # [N]
    weights: Tensor  # [N] each text's share of the loss, normally 1 / N
    offsets: Tensor  # [N, C] added to the logits; all zero unless --debias is given, which is not in the paper


class Objective(nn.Module):
    """A method's loss. Build it before training, because it remembers the encoder as M_θ₀."""

    def __init__(self, model: Classifier, method: str, lam: float, clip_penalty: bool) -> None:
        """`lam` is the penalty's weight λ. `clip_penalty` is explained in train.py's step."""
        super().__init__()
        self.model, self.lam, self.clip_penalty = model, lam, clip_penalty
        # NFL-CO compares outputs with a frozen copy, which has no dropout.
        self.frozen = copy.deepcopy(model.encoder).requires_grad_(False).eval() if method == "nfl-co" else None
        # NFL-CP compares weights with their initial values. For the other methods both lists are empty.
        self.weights = constrained_weights(model.encoder) if method == "nfl-cp" else []
        self.initial = [weight.detach().clone() for weight in self.weights]

    def forward(self, inputs: Batch | Tensor, targets: Targets) -> Tensor:
        """The cross-entropy, plus λ times Eq. 2 for NFL-CO."""
        penalty: Tensor | float = 0.0
        if self.frozen is None or isinstance(inputs, Tensor):  # every method but NFL-CO
            logits = self.model(inputs)
        else:  # NFL-CO needs the output of every token, where the other methods need only the first
            initial = self.frozen(inputs)
            hidden = self.model.encoder(inputs)
            penalty = output_penalty(hidden, initial, inputs)
            logits = self.model(self.model.encoder.pool(hidden, inputs))
        cross_entropy = F.cross_entropy(logits + targets.offsets, targets.labels, reduction="none")
        return (targets.weights * (cross_entropy + self.lam * penalty)).sum()

    @torch.no_grad()
    def add_parameter_penalty_gradient(self) -> None:
        """NFL-CP's penalty. Its gradient is so simple that we add it ourselves, after `backward`."""
        for weight, initial in zip(self.weights, self.initial, strict=True):
            assert weight.grad is not None
            # Eq. 3:  Σ_i (θ^i − θ₀^i)².  Weighted by λ, its gradient is 2λ(θ − θ₀).
            weight.grad.add_(weight - initial, alpha=2 * self.lam)


def parameter_penalty(weights: list[Tensor], initial: list[Tensor]) -> Tensor:
    """The value of Eq. 3, to measure how far an encoder has drifted. Training needs only the gradient above."""
    return torch.stack([(now - then).square().sum() for now, then in zip(weights, initial, strict=True)]).sum()
