"""The classifier and the four NFL variants: what each trains and what it penalises (section 4).

method     trained             penalty
finetune   encoder and head    none
nfl-f      head                none
nfl-co     encoder and head    Eq. 2, on the encoder's outputs
nfl-cp     encoder and head    Eq. 3, on the encoder's parameters
nfl-pt     prompts and head    none

DFR, a baseline, is a fine-tuned encoder under a linear head: see dfr.py.
"""

import copy
from typing import NamedTuple, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from encoder import Batch, Encoder

FROZEN_ENCODER = ("nfl-f", "nfl-pt")
_INIT_STD = 0.02


class Head(nn.Module):
    """RoBERTa's classification head, C in the paper."""

    def __init__(self, hidden: int, classes: int, dropout: float) -> None:
        super().__init__()
        self.dense = nn.Linear(hidden, hidden)
        self.out_proj = nn.Linear(hidden, classes)
        self.drop = nn.Dropout(dropout)
        for linear in (self.dense, self.out_proj):
            nn.init.normal_(linear.weight, std=_INIT_STD)
            nn.init.zeros_(linear.bias)

    def forward(self, features: Tensor) -> Tensor:
        return self.out_proj(self.drop(torch.tanh(self.dense(self.drop(features)))))


class LinearHead(nn.Module):
    """A head as small as P-tuning v2's: one linear layer."""

    def __init__(self, hidden: int, classes: int, dropout: float) -> None:
        super().__init__()
        self.out_proj = nn.Linear(hidden, classes)
        self.drop = nn.Dropout(dropout)
        nn.init.normal_(self.out_proj.weight, std=_INIT_STD)
        nn.init.zeros_(self.out_proj.bias)

    def forward(self, features: Tensor) -> Tensor:
        return self.out_proj(self.drop(features))


class Classifier(nn.Module):
    """f = C ∘ M, with `requires_grad` set on exactly the tensors that `method` moves from M_θ₀ (Figure 2)."""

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
        c = encoder.config
        self.encoder = encoder.requires_grad_(method not in FROZEN_ENCODER)
        self.head: nn.Module
        if method == "dfr":
            self.head = nn.Linear(c.hidden, classes)
        else:
            self.head = (LinearHead if head == "linear" else Head)(c.hidden, classes, c.dropout)
        self.prompt_dropout = nn.Dropout(prompt_dropout)
        self.prompts: nn.Parameter | None = None
        if method == "nfl-pt":
            self.prompts = nn.Parameter(_INIT_STD * torch.randn(c.layers, 2, c.heads, prompts, c.hidden // c.heads))

    def trained(self) -> dict[str, nn.Parameter]:
        return {name: p for name, p in self.named_parameters() if p.requires_grad}

    def features(self, batch: Batch) -> Tensor:
        prompts = None if self.prompts is None else self.prompt_dropout(self.prompts)
        return self.encoder(batch, prompts, keep=batch.first)  # [N, D], each text's first token

    def forward(self, inputs: Batch | Tensor) -> Tensor:
        """Logits [N, C] of a batch of texts, or of their features."""
        features = self.features(inputs) if isinstance(inputs, Batch) else inputs
        with torch.autocast(features.device.type, enabled=False):  # the head is tiny: keep it exact
            return self.head(features.float())


def output_penalty(hidden: Tensor, initial: Tensor, batch: Batch) -> Tensor:
    """NFL-CO's penalty for each text, [N], from the last layers [R, W, D] of M_θ and M_θ₀."""
    # Eq. 2:  Σ_m cos-dist(M_θ(w_m), M_θ₀(w_m)), here divided by the text's length as in the authors' code
    distance = 1 - F.cosine_similarity(hidden.float(), initial.float(), dim=-1)  # [R, W]
    texts = torch.arange(len(batch.first), device=hidden.device)
    member = batch.segments.flatten() == texts[:, None]  # [N, R·W]; slack belongs to no text
    return (member * distance.flatten()).sum(1) / member.sum(1).clamp(min=1)


def constrained_weights(encoder: Encoder) -> list[Tensor]:
    """The θ of Eq. 3. As in the authors' code, biases and LayerNorms stay free."""
    return [m.weight for m in encoder.modules() if isinstance(m, nn.Linear | nn.Embedding)]


def parameter_penalty(weights: list[Tensor], initial: list[Tensor]) -> Tensor:
    """NFL-CP's penalty. Training needs only its gradient: see `add_parameter_penalty_gradient`."""
    # Eq. 3:  Σ_i (θ^i − θ₀^i)²
    return torch.stack([(w - w0).square().sum() for w, w0 in zip(weights, initial, strict=True)]).sum()


@torch.no_grad()
def add_parameter_penalty_gradient(weights: list[Tensor], initial: list[Tensor], lam: float) -> None:
    """What `(lam * parameter_penalty(weights, initial)).backward()` adds, without autograd."""
    for start in range(0, len(weights), 8):  # a few at a time, so that θ − θ₀ is never held whole
        some = slice(start, start + 8)
        gradients = [cast(Tensor, w.grad) for w in weights[some]]
        # ∂/∂θ λ·Eq. 3 = 2λ(θ − θ₀)
        torch._foreach_add_(gradients, torch._foreach_sub(weights[some], initial[some]), alpha=2 * lam)


class Targets(NamedTuple):
    labels: Tensor  # [N]
    weights: Tensor  # [N] each text's share of the loss: 1 / N, or 0 for a filler
    offsets: Tensor  # [N, C] added to the logits; zero unless words are cancelled (shortcuts.py)


class Objective(nn.Module):
    """A method's loss and gradient. Build it before training: it remembers the encoder as θ₀."""

    def __init__(self, model: Classifier, method: str, lam: float, clip_penalty: bool) -> None:
        super().__init__()
        self.model, self.lam, self.clip_penalty = model, lam, clip_penalty
        self.frozen = copy.deepcopy(model.encoder).requires_grad_(False).eval() if method == "nfl-co" else None
        self.weights = constrained_weights(model.encoder) if method == "nfl-cp" else []
        self.initial = [w.detach().clone() for w in self.weights]

    def forward(self, inputs: Batch | Tensor, targets: Targets) -> Tensor:
        penalty: Tensor | float = 0.0
        if self.frozen is not None:
            assert isinstance(inputs, Batch)
            initial = self.frozen(inputs)
            hidden = self.model.encoder(inputs)  # [R, W, D]
            penalty = output_penalty(hidden, initial, inputs)
            inputs = hidden.flatten(0, 1)[inputs.first]
        task = F.cross_entropy(self.model(inputs) + targets.offsets, targets.labels, reduction="none")
        return (targets.weights * (task + self.lam * penalty)).sum()

    def finish_gradients(self) -> None:
        """After `backward`: clip the norm to 1, and add NFL-CP's gradient before or after that.

        The authors clip the sum. At their λ the penalty makes up nearly all of it, so clipping
        leaves the head almost no gradient, which only a long run makes up for.
        """
        if self.clip_penalty:
            add_parameter_penalty_gradient(self.weights, self.initial, self.lam)
        nn.utils.clip_grad_norm_(self.model.trained().values(), 1.0)
        if not self.clip_penalty:
            add_parameter_penalty_gradient(self.weights, self.initial, self.lam)
