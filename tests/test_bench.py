import json

import pytest
import torch

import bench
import peers
from conftest import reviews
from nflkit.checkpoint import open_model
from nflkit.runtime import Runtime
from nflkit.tokenization import tokenize


@pytest.fixture
def texts(tiny):
    rows = reviews(400, 0)
    tokens, _ = tokenize(open_model(tiny["roberta"]).tokenizer, [text for text, _ in rows], 64)
    return [(ids.tolist(), i % 2) for i, ids in enumerate(tokens)]


@pytest.mark.parametrize("task", ["finetune", "predict"])
def test_all_contenders_get_the_same_texts_and_best_gets_them_grouped(tiny, texts, task):
    turns = {name: bench._turns(name, task, texts, open_model(tiny["roberta"]), 3, 1)[1:] for name in ("ours", "best")}
    batches = {name: [batch for turn in some for batch in turn] for name, some in turns.items()}
    assert sorted(sum(batches["ours"], [])) == sorted(sum(batches["best"], []))
    kinds = {name: max(len({len(ids) for ids, _ in batch}) for batch in some) for name, some in batches.items()}
    assert kinds["best"] <= 2 < kinds["ours"]


@pytest.mark.parametrize("task", ["finetune", "nfl-co", "nfl-cp", "nfl-pt"])
@pytest.mark.parametrize("name", ["ours", "recipe", "tuned"])
def test_every_contender_really_steps(tiny, texts, task, name, monkeypatch):
    steps, step = [], torch.optim.AdamW.step

    def counting(self):
        steps.append(all(p.grad is not None and p.grad.isfinite().all() for p in self.param_groups[0]["params"]))
        step(self)

    monkeypatch.setattr(torch.optim.AdamW, "step", counting)
    given = (task, bench._Setup(tiny["roberta"], texts, Runtime("cpu", "fp32")), [[texts[:32]]] * 2)
    list(bench._ours(*given) if name == "ours" else bench._theirs(name, *given))
    assert steps == [True, True]


@pytest.mark.parametrize("peer", ["recipe", "tuned"])
def test_the_peers_compute_our_vocabulary_table(tiny, texts, peer):
    entries = [([0, i, 2], 0) for i in range(5, 40)]
    _, ours = bench._ours("vocabulary", bench._Setup(tiny["roberta"], texts, Runtime("cpu", "fp32")), [[entries]])
    theirs = peers.build(peer, "vocabulary", tiny["roberta"], 2, torch.device("cpu"), False)(entries)
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)


def test_json_has_a_speedup_for_each_peer(tiny, files, output):
    argv = ("--data", files[0], "--model", tiny["roberta"], "--tasks", "predict", "--quick", "--json")
    rows = json.loads(output(bench, *argv))
    assert [(r["task"], r["peer"]) for r in rows] == [("predict", peer) for peer in ("recipe", "tuned", "best")]
    ours = [r["speedup"] * r["examples_per_second"] for r in rows]
    assert ours == pytest.approx([ours[0]] * 3)


def test_all_entries_are_scored(tiny, trained, output):
    size = open_model(tiny["roberta"]).tokenizer.get_vocab_size()
    assert f"for {size} entries" in output(bench, "--all-entries", trained("finetune"))
