import copy

import pytest
import torch
import torch.nn.functional as F
from sklearn.linear_model import LogisticRegression

from nflkit import nfl
from nflkit.encoder import pack
from nflkit.models.checkpoint import open_model
from nflkit.models.heads import LinearHead
from nflkit.models.tokenization import tokenize
from nflkit.rows.row import Row
from nflkit.runs import open_run
from nflkit.runtime import Runtime
from nflkit.train import Hyperparameters, Trainer
from nflkit.training import dfr
from nflkit.training.rows import Rows
from test_encoder import random_texts

TEXTS = random_texts([5, 30, 12, 3])
TARGETS = nfl.Targets(torch.tensor([0, 1, 1, 0]), torch.full((4,), 0.25), torch.zeros(4, 2))


def drifted(folder, method, lam, clip_penalty=True):
    """A model, its encoder as it began, and its trainer, after the encoder has moved a little."""
    torch.manual_seed(0)
    model = nfl.Classifier(open_model(folder).encoder(dropout=0.0), 2, method)
    initial = copy.deepcopy(model.encoder)
    trainer = Trainer(model, Hyperparameters(lam=lam, clip_penalty=clip_penalty), Runtime("cpu", "fp32"))
    for parameter in model.encoder.parameters():
        parameter.data += 0.02 * torch.randn_like(parameter)
    return model, initial, trainer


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
    Trainer(model, Hyperparameters(lr=0.1, head_lr=0.1, lam=1.0), Runtime("cpu", "fp32")).step(pack(TEXTS), TARGETS)
    changed = {name for name, tensor in model.state_dict().items() if not tensor.equal(before[name])}
    assert changed == {name for name in before if name.startswith(parts)} == set(model.trained())


def test_nfl_co_is_equation_2_averaged_over_tokens_then_texts(tiny):
    model, initial, trainer = drifted(tiny["roberta"], "nfl-co", lam=7.0)
    objective = trainer.objective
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
    frozen = nfl.Objective(model.train(), 1.0).frozen
    assert frozen(pack(TEXTS)).equal(frozen(pack(TEXTS)))


@pytest.mark.parametrize("clip_penalty", [True, False])
def test_the_optimizer_gets_the_gradient_of_lambda_times_equation_3(tiny, clip_penalty):
    model, initial, trainer = drifted(tiny["roberta"], "nfl-cp", 3.0, clip_penalty)
    objective, heavy = trainer.objective, TARGETS._replace(weights=50 * TARGETS.weights)
    pairs = zip(model.encoder.parameters(), initial.parameters(), strict=True)
    penalty = sum(((now - then) ** 2).sum() for now, then in pairs if now.dim() == 2)
    torch.testing.assert_close(nfl.parameter_penalty(objective.weights, objective.initial), penalty)

    def gradient(value):
        parts = torch.autograd.grad(value, list(model.parameters()), materialize_grads=True)
        return torch.cat([part.flatten() for part in parts])

    def clip(vector):
        return vector / vector.norm().clamp(min=1)

    task, pull = gradient(objective(pack(TEXTS), heavy)), gradient(3.0 * penalty)
    assert task.norm() > 1
    seen = []
    trainer.optimizer.register_step_pre_hook(lambda *_: seen.extend(p.grad.flatten() for p in model.parameters()))
    trainer.step(pack(TEXTS), heavy)
    ours = torch.cat(seen)
    torch.testing.assert_close(ours, clip(task + pull) if clip_penalty else clip(task) + pull)


def test_a_text_of_weight_zero_counts_for_nothing(tiny):
    objective = drifted(tiny["roberta"], "nfl-co", lam=7.0)[2].objective
    filled = nfl.Targets(torch.tensor([0, 1, 1, 0, 1]), torch.tensor([0.25] * 4 + [0.0]), torch.zeros(5, 2))
    torch.testing.assert_close(objective(pack(TEXTS + TEXTS[:1], 64, 2), filled), objective(pack(TEXTS), TARGETS))


def drift(folder):
    """Eq. 2 and Eq. 3 of a finished run."""
    run, batch = open_run(folder), pack(tokenize(open_run(folder).base.tokenizer, ["a great book", "so dull"], 32)[0])
    now, then = run.classifier().encoder, run.base.encoder()
    outputs = nfl.output_penalty(now(batch), then(batch), batch).mean()
    return outputs.item(), nfl.parameter_penalty(nfl.constrained_weights(now), nfl.constrained_weights(then)).item()


@pytest.mark.parametrize(("method", "equation"), [("nfl-co", 0), ("nfl-cp", 1)])
def test_lambda_holds_the_encoder_closer_than_fine_tuning_does(trained, method, equation):
    alike = ("--dropout", 0, "--bias-lr", 3e-3)
    free = drift(trained("finetune", "--dropout", 0))[equation]
    none, weak, strong = (drift(trained(method, "--lambda", lam, *alike))[equation] for lam in (0, 0.003, 100))
    assert none == pytest.approx(free, rel=0.01)
    assert strong < weak < none
    assert strong < free / 10


@pytest.mark.parametrize("moving", ["--lr", "--bias-lr"])
def test_biases_and_matrices_each_follow_their_own_rate(trained, moving):
    run = open_run(trained("nfl-cp", "--lr", 0, "--bias-lr", 0, moving, 1e-2))
    before = run.base.encoder().state_dict()
    moved = {name for name, tensor in run.classifier().encoder.state_dict().items() if not tensor.equal(before[name])}
    assert moved == {name for name, tensor in before.items() if tensor.dim() == (2 if moving == "--lr" else 1)}


def test_the_small_head_and_prompt_dropout(tiny, trained):
    torch.manual_seed(0)
    encoder = open_model(tiny["roberta"]).encoder(dropout=0.0)
    model = nfl.Classifier(encoder, 2, "nfl-pt", 4, LinearHead(32, 2, 0.0), 0.5)
    assert set(model.trained()) == {"prompts", "head.out_proj.weight", "head.out_proj.bias"}
    assert not model.train()(pack(TEXTS)).equal(model(pack(TEXTS)))
    assert model.eval()(pack(TEXTS)).equal(model(pack(TEXTS)))
    assert isinstance(open_run(trained("nfl-pt", "--head", "linear")).classifier().head, LinearHead)


@pytest.mark.parametrize("classes", [2, 3])
def test_dfr_folds_the_standardisation_into_its_head(classes):
    torch.manual_seed(0)
    labels = torch.arange(300) % classes
    standard = torch.randn(300, 5) + F.one_hot(labels, 5)
    standard = (standard - standard.mean(0)) / standard.std(0)
    features = standard * torch.tensor([0.01, 1, 30, 2, 5]) + torch.tensor([3, -40, 7, 0, 100])
    head, rows = torch.nn.Linear(5, classes), Rows([], labels, torch.ones(300), torch.zeros(300, classes))
    rows.examples = [Row("", label) for label in labels.tolist()]
    strength = dfr.fit_head(head, features, rows, seed=0)
    solver = "liblinear" if classes == 2 else "saga"
    oracle = LogisticRegression(C=strength, l1_ratio=1, solver=solver, max_iter=1000, random_state=0)
    expected = oracle.fit(standard.numpy(), labels.numpy()).predict_proba(standard.numpy())
    assert head(features).softmax(1).detach().numpy() == pytest.approx(expected, abs=0.01)
