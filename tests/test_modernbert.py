import json
import shutil
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
import transformers

from conftest import metrics_of, reviews
from nflkit import find_neighbors, nfl, train
from nflkit.encoder import pack
from nflkit.models.checkpoint import open_model
from nflkit.predict import Predictor
from nflkit.runs import open_run
from nflkit.runtime import Runtime
from nflkit.train import Hyperparameters
from readers import accuracy_on_leading_rows
from test_encoder import assert_matches_transformers, per_text, random_texts
from test_nfl import TARGETS, TEXTS

VERSION_4 = {"global_attn_every_n_layers": 3, "global_rope_theta": 500.0, "local_rope_theta": 20.0}


def changed(tiny, change, without=()):
    path = Path(shutil.copytree(tiny["modernbert"], "model")) / "config.json"
    config = {key: value for key, value in json.loads(path.read_text()).items() if key not in without}
    path.write_text(json.dumps(config | change))
    return "model"


def test_it_matches_transformers_with_either_form_of_config(tiny):
    texts = random_texts([600, 3, 5, 6, 40])  # a token reaches four others on each side
    assert_matches_transformers(tiny["modernbert"], texts)
    assert_matches_transformers(changed(tiny, VERSION_4, without=("layer_types", "rope_parameters")), texts)


@torch.no_grad()
def test_every_token_sees_the_prompts_in_a_local_layer_and_packing_changes_nothing(tiny):
    torch.manual_seed(0)
    encoder, texts = open_model(tiny["modernbert"]).encoder().double(), random_texts([40, 3, 12, 20])
    prompts, batch = torch.randn(3, 2, 4, 5, 8, dtype=torch.double), pack(texts)
    hidden = encoder(batch, prompts)
    for packed, text in zip(per_text(hidden, batch), texts, strict=True):
        torch.testing.assert_close(packed, encoder(pack([text], 1), prompts)[0])
    torch.testing.assert_close(encoder(batch, prompts, keep=batch.first), hidden.flatten(0, 1)[batch.first])

    assert encoder.config.is_local == (False, True, False)
    outputs, alone = [], pack(texts[:1], 1)
    encoder.layers[1].register_forward_hook(lambda module, inputs, output: outputs.append(output))
    encoder(alone, prompts)
    prompts[1, 1, :, 0] += 1  # the values of the prompt that lies farthest from the text
    encoder(alone, prompts)
    assert ((outputs[0] - outputs[1]).abs().amax(-1) > 1e-4).all()


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize(
    ("method", "parts"),
    [("nfl-f", ("head",)), ("nfl-co", ("encoder", "head")), ("nfl-pt", ("prompts", "head"))],
)
def test_a_step_changes_exactly_the_methods_tensors(tiny, method, parts, precision):
    torch.manual_seed(0)
    model = nfl.Classifier(open_model(tiny["modernbert"]).encoder(), 2, method).train()
    trainer = train.Trainer(model, Hyperparameters(lr=0.1, head_lr=0.1, lam=1.0), Runtime("cpu", precision))
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    assert trainer.step(pack(TEXTS), TARGETS).isfinite()
    moved = {name for name, tensor in model.state_dict().items() if not tensor.equal(before[name])}
    assert moved == {name for name in before if name.startswith(parts)}


def test_nfl_co_pools_as_prediction_does(tiny):
    model = nfl.Classifier(open_model(tiny["modernbert"]).encoder(), 2, "nfl-co").eval()
    loss = nfl.Objective(model, lam=0.0)(pack(TEXTS), TARGETS)
    torch.testing.assert_close(loss, F.cross_entropy(model(pack(TEXTS)), TARGETS.labels))


@pytest.mark.parametrize("method", ["finetune", "nfl-f", "nfl-co", "nfl-cp", "nfl-pt", "dfr"])
def test_every_method_trains_and_its_run_repeats_its_accuracy(trained, files, method):
    more = ("--run", trained("finetune", kind="modernbert")) if method == "dfr" else ()
    run = open_run(trained(method, *more, kind="modernbert"))
    assert run.max_length == 512
    results = Predictor(run, "cpu", "fp32")(Path(files[1]))
    accuracy = accuracy_on_leading_rows(results, reviews(80, 2), run.folder)
    assert accuracy == pytest.approx(metrics_of(run.folder)["accuracy"])
    losses = [epoch["train_loss"] for epoch in run.metrics["history"]]
    assert accuracy > 0.6 if method == "dfr" else len(set(losses)) == len(losses)


@pytest.mark.parametrize("pooling", ["mean", "cls"])
def test_an_export_gives_the_same_probabilities_in_transformers(tiny, flags, pooling):
    model = changed(tiny, {"classifier_pooling": pooling, "classifier_bias": True, "classifier_activation": "silu"})
    train.main(flags("nfl-cp", "--model", model, "--epochs", 1, "--out", "run"))
    open_run("run").export("exported")
    assert json.loads(Path("exported/config.json").read_text())["classifier_pooling"] == pooling
    texts = ["a fine movie", "  dull  and   poor \n", " cafe\u0301\r\ntoy\xa0 pan\n", "long " * 200]
    pipeline = transformers.pipeline("text-classification", "exported", device="cpu")
    theirs = pipeline(texts, top_k=None, truncation=True, batch_size=3)
    for ours, scores in zip(Predictor("run", "cpu", "fp32")(texts), theirs, strict=True):
        assert {s["label"]: s["score"] for s in scores} == pytest.approx(ours["probabilities"], abs=1e-4)


@torch.no_grad()
def test_neighbors_are_those_that_transformers_gives(tiny, trained):
    run = trained("finetune", kind="modernbert")
    (report,) = find_neighbors("movie", run, k=5, device="cpu", precision="fp32")
    tokenizer, oracle = (
        open_model(tiny["modernbert"]).tokenizer,
        transformers.AutoModel.from_pretrained(tiny["modernbert"]),
    )
    vectors = oracle(torch.tensor([[0, i, 2] for i in range(tokenizer.get_vocab_size())])).last_hidden_state[:, 1]
    cosines = F.cosine_similarity(vectors[5:], vectors[tokenizer.token_to_id("movie")])  # five entries are special
    assert [n["similarity"] for n in report["before"]] == pytest.approx(cosines.topk(6).values[1:].tolist(), abs=1e-4)
    assert report["spurious_score"] > 0
