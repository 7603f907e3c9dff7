import copy

import pytest
import torch
import torch.nn.functional as F

import nfl
from checkpoint import open_model
from data import pack
from runtime import Runtime, Stepper
from test_encoder import random_texts

TEXTS = random_texts([5, 30, 12, 3])
TARGETS = nfl.Targets(torch.tensor([0, 1, 1, 0]), torch.full((4,), 0.25), torch.zeros(4, 2))


def drifted(folder, method, lam, clip_penalty=True):
    """A model, its encoder as it began, and its objective, after the encoder has moved a little."""
    torch.manual_seed(0)
    model = nfl.Classifier(open_model(folder).encoder(dropout=0.0), 2, method)
    initial, objective = copy.deepcopy(model.encoder), nfl.Objective(model, method, lam, clip_penalty)
    for parameter in model.encoder.parameters():
        parameter.data += 0.02 * torch.randn_like(parameter)
    return model, initial, objective


@pytest.mark.parametrize("kind", ["roberta", "deberta"])
@pytest.mark.parametrize(
    ("method", "parts"),
    [
        ("finetune", ("encoder", "head")),
        ("nfl-f", ("head",)),
        ("nfl-co", ("encoder", "head")),
        ("nfl-cp", ("encoder", "head")),
        ("nfl-pt", ("prompts", "head")),
    ],
)
def test_each_variant_changes_exactly_its_own_tensors(tiny, kind, method, parts):
    torch.manual_seed(0)
    model = nfl.Classifier(open_model(tiny[kind]).encoder(), 2, method).train()
    before = copy.deepcopy(model.state_dict())
    groups = [{"params": list(model.parameters()), "lr": 0.1}]
    Stepper(nfl.Objective(model, method, 1.0, True), groups, Runtime("cpu", "fp32"), 0)(pack(TEXTS), TARGETS, 0, 1.0)
    changed = {name for name, tensor in model.state_dict().items() if not tensor.equal(before[name])}
    assert changed == {name for name in before if name.startswith(parts)} == set(model.trained())


def test_nfl_co_is_equation_2_averaged_over_tokens_then_texts(tiny):
    model, initial, objective = drifted(tiny["roberta"], "nfl-co", lam=7.0)
    penalties = []
    for text in TEXTS:
        pairs = zip(model.encoder(pack([text], 1))[0], initial(pack([text], 1))[0], strict=True)
        penalties.append(sum(1 - a @ b / (a.norm() * b.norm()) for a, b in pairs) / len(text))
    expected = F.cross_entropy(model(pack(TEXTS)), TARGETS.labels) + 7.0 * sum(penalties) / 4
    loss, leaves = objective(pack(TEXTS), TARGETS), list(model.parameters())
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(torch.autograd.grad(loss, leaves), torch.autograd.grad(expected, leaves))


def test_the_frozen_copy_has_no_dropout(tiny):
    model = nfl.Classifier(open_model(tiny["roberta"]).encoder(dropout=0.5), 2, "nfl-co")
    frozen = nfl.Objective(model.train(), "nfl-co", 1.0, True).frozen
    assert frozen(pack(TEXTS)).equal(frozen(pack(TEXTS)))


@pytest.mark.parametrize("clip_penalty", [True, False])
def test_nfl_cp_is_equation_3_over_the_matrices(tiny, clip_penalty):
    model, initial, objective = drifted(tiny["roberta"], "nfl-cp", 3.0, clip_penalty)
    pairs = zip(model.encoder.parameters(), initial.parameters(), strict=True)
    penalty = sum(((now - then) ** 2).sum() for now, then in pairs if now.dim() == 2)
    torch.testing.assert_close(nfl.parameter_penalty(objective.weights, objective.initial), penalty)

    def gradient(value):
        parts = torch.autograd.grad(value, list(model.parameters()), materialize_grads=True)
        return torch.cat([part.flatten() for part in parts])

    def clip(vector):
        return vector / vector.norm().clamp(min=1)

    task, pull = gradient(50 * objective(pack(TEXTS), TARGETS)), gradient(3.0 * penalty)
    assert task.norm() > 1
    (50 * objective(pack(TEXTS), TARGETS)).backward()
    objective.finish_gradients()
    ours = torch.cat([parameter.grad.flatten() for parameter in model.parameters()])
    torch.testing.assert_close(ours, clip(task + pull) if clip_penalty else clip(task) + pull)


def test_a_text_of_weight_zero_counts_for_nothing(tiny):
    _, _, objective = drifted(tiny["roberta"], "nfl-co", lam=7.0)
    filled = nfl.Targets(torch.tensor([0, 1, 1, 0, 1]), torch.tensor([0.25] * 4 + [0.0]), torch.zeros(5, 2))
    torch.testing.assert_close(objective(pack(TEXTS + TEXTS[:1], 64, 2), filled), objective(pack(TEXTS), TARGETS))
