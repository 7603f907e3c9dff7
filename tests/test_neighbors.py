import json
import math
import os
import shutil
from contextlib import nullcontext
from itertools import combinations
from pathlib import Path

import pytest
import torch
import transformers
from matplotlib.text import Annotation, Text
from safetensors.torch import load_file, save_file

from conftest import KINDS, LONGER, real_model, reviews
from nflkit import Predictor, neighbors, train
from nflkit.models.checkpoint import open_model
from nflkit.neighbors import Analysis, Space, entry_text, spurious_score
from nflkit.reports import plots
from nflkit.runtime import Runtime

CPU = Runtime("cpu", "fp32")


@pytest.fixture
def ask(output):
    return lambda *argv: json.loads(output(neighbors, *argv, "--json", "--precision", "fp32"))


@pytest.mark.parametrize("kind", KINDS)
@torch.no_grad()
def test_search_equals_brute_force(tiny, kind):
    base, oracle = open_model(tiny[kind]), transformers.AutoModel.from_pretrained(tiny[kind]).eval()
    first, last = base.tokenizer.encode("").ids
    entries = [i for i in range(base.tokenizer.get_vocab_size()) if i not in base.tokenizer.get_added_tokens_decoder()]
    table = oracle(torch.tensor([[first, i, last] for i in entries])).last_hidden_state[:, 1]
    words = ["book", "spielberg", "movie"]
    found = Analysis(words, base, CPU, k=10).neighbors["before"]
    for word, ids, similarities in zip(words, *found, strict=True):
        own = base.tokenizer.encode(word).ids
        vector = oracle(torch.tensor([own])).last_hidden_state[0, 1:-1].mean(0)
        cosines = {i: torch.cosine_similarity(vector, row, 0).item() for i, row in zip(entries, table, strict=True)}
        expected = sorted((i for i in cosines if [i] != own[1:-1]), key=lambda i: -cosines[i])[:10]
        assert ids.tolist() == expected
        assert similarities.tolist() == pytest.approx([cosines[i] for i in expected], abs=1e-5)


def test_equation_1_worked_by_hand():
    def two_classes(p):
        return torch.tensor([[[1 - x, x] for x in p]])

    # The changes are +0.7, -0.4 and +0.3: the mean size is 1.4 / 3, the size of the mean 0.6 / 3.
    score, shift = spurious_score(two_classes([0.1, 0.9, 0.5]), two_classes([0.8, 0.5, 0.8]))
    assert (score.item(), shift.item()) == pytest.approx((140 / 3, 20))
    score, _ = spurious_score(torch.tensor([[[0.5, 0.3, 0.2]]]), torch.tensor([[[0.1, 0.4, 0.5]]]))
    assert score.item() == pytest.approx(40)


@pytest.mark.parametrize(("kind", "piece"), [("roberta", "Ġfilm"), ("xlm-roberta", "▁film")])
def test_an_entry_keeps_its_leading_space(tiny, kind, piece):
    tokenizer = open_model(tiny[kind]).tokenizer
    assert entry_text(tokenizer, tokenizer.token_to_id(piece)) == " film"


def test_the_cache_is_used_but_never_stale(tiny, ask, monkeypatch):
    shutil.copytree(tiny["roberta"], "model")
    query = ("--token", "book", "--model", "model")
    first = ask(*query)
    with monkeypatch.context() as patch:
        patch.delattr(Space, "entry_vectors")
        assert ask(*query) == first
    os.truncate(next(Path("cache").iterdir()), 100)
    assert ask(*query) == first

    path = Path("model/model.safetensors")
    stamp, tensors = path.stat(), {name: t.clone() for name, t in load_file(path).items()}
    words, tokenizer = tensors["roberta.embeddings.word_embeddings.weight"], open_model("model").tokenizer
    words[tokenizer.token_to_id("pan")] = words[tokenizer.token_to_id("book")]
    save_file(tensors, path, {"format": "pt"})
    os.utime(path, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    assert ask(*query)[0]["before"][0]["token"] == "pan" != first[0]["before"][0]["token"]


def loss_on_counterexamples(run):
    rows = [(text, label) for text, label in reviews(400, 7) if ("movie" if label == "positive" else "book") in text]
    predictions = Predictor(run, precision="fp32")([text for text, _ in rows])
    return -sum(math.log(one["probabilities"][label]) for one, (_, label) in zip(predictions, rows, strict=True))


def test_the_whole_chain(trained, ask, output):
    biased, ideal = trained("finetune", *LONGER), trained("finetune", *LONGER, "--unbiased")
    train.main(["--method", "dfr", "--run", str(biased), "--fraction", "0.3", "--out", "dfr"])
    assert loss_on_counterexamples("dfr") < loss_on_counterexamples(biased)

    (report,) = ask("--token", "movie", "--run", biased, "--reference", ideal, "--k", 8, "--plot", "movie.png")
    assert Path("movie.png").read_bytes().startswith(b"\x89PNG")
    assert report["before"] != report["after"]
    before, after = ([p_positive(n) for n in report[when]] for when in ("before", "after"))
    changes = [b - a for a, b in zip(before, after, strict=True)]
    assert report["spurious_score"] == pytest.approx(100 * sum(map(abs, changes)) / 8, abs=1e-3)
    assert report["shift"] == pytest.approx(100 * abs(sum(changes)) / 8, abs=1e-3)
    word = next(n for n in report["before"] if n["token"].isalpha())
    judged = Predictor(ideal, precision="fp32")(word["token"])[0]["probabilities"]["positive"]
    assert p_positive(word) == pytest.approx(judged, abs=1e-4)

    suspects = ask("--detect", "--run", biased, "--top", 100)
    assert [s["score"] for s in suspects] == sorted((s["score"] for s in suspects), reverse=True)
    movie = next(s for s in suspects if s["word"] == "movie")
    assert (movie["label"], movie["share"]) == ("negative", 1)
    assert movie["score"] == pytest.approx(
        ask("--token", "movie", "--run", "dfr", "--reference", biased)[0]["spurious_score"], abs=1e-3
    )
    assert "before" in output(neighbors, "--detect", "--run", biased)
    assert "␣" in output(neighbors, "--token", "movie", "--run", biased).rpartition("\n\n")[0]


def p_positive(neighbor):
    return neighbor["probability"] if neighbor["polarity"] == "positive" else 1 - neighbor["probability"]


def test_search_keeps_its_exclusions_in_every_chunk():
    torch.manual_seed(0)
    table = torch.nn.functional.normalize(torch.randn(2**20, 8))  # so large that 32 queries make a chunk
    table[3] = table[35]  # each query's best match is its own entry, and the twin of query 35 is never allowed
    found = neighbors.search(table[4:44], table, 2, torch.arange(4, 44), [3])
    for own, ids, similarities in zip(range(4, 44), *found, strict=True):
        cosines = table @ table[own]
        cosines[[3, own]] = -1
        torch.testing.assert_close(similarities, cosines.topk(2).values)
        torch.testing.assert_close(cosines[ids], similarities)


@torch.no_grad()
def test_table_2s_neighbors_are_among_the_nearest_under_roberta_base():
    """Against 1,500 random entries in place of all 50,265, so the top 100 becomes about the top 3."""
    table_2 = {
        "movie": "film music online picture drug production special internet magic",
        "book": "cook store feel meat material coal fuel library craft call",
        "people": "women things money person players stuff group citizens body",
    }
    base = real_model("FacebookAI/roberta-base")
    space = Space(base.encoder(), base.tokenizer, CPU)
    drawn = torch.randperm(space.size - 5, generator=torch.Generator().manual_seed(0))[:1500] + 4
    others = torch.nn.functional.normalize(space.entry_vectors(drawn))
    queries = torch.nn.functional.normalize(space.word_vectors(list(neighbors.encode_words(base, [*table_2]).values())))
    for query, words in zip(queries, table_2.values(), strict=True):
        ids = torch.tensor([base.tokenizer.token_to_id(word) for word in words.split()])
        farthest = (torch.nn.functional.normalize(space.entry_vectors(ids)) @ query).min()
        assert (others @ query > farthest).sum() <= 9  # three deviations of the sample above 3


def test_the_table_explains_crowded_cosines(tiny):
    analysis = Analysis(["book"], open_model(tiny["bert"]), CPU, k=5)
    for cosine in (0.97, 0.5):
        analysis.neighbors["before"].similarities.fill_(cosine)
        assert ("It is the order that counts" in neighbors.describe(analysis, 5)) == (cosine == 0.97)


def test_the_table_names_the_run_that_judges_polarity(trained, output):
    run, other = trained("finetune"), trained("nfl-f")
    alone = output(neighbors, "--token", "movie", "--run", run)
    assert f"the label that {run} gives" in alone and "--reference RUN" in alone
    judged = output(neighbors, "--token", "movie", "--run", run, "--reference", other)
    assert f"the label that {other} gives" in judged


@pytest.mark.parametrize("method", ["nfl-f", "nfl-pt"])
def test_a_frozen_encoder_scores_zero_and_cannot_detect(trained, refusal, capsys, method):
    run = str(trained(method))
    capsys.readouterr()
    neighbors.main(["--token", "movie", "--run", run, "--json"])
    out, err = capsys.readouterr()
    assert json.loads(out)[0]["spurious_score"] == 0 and "0 by construction" in err
    assert "every score is 0" in refusal(neighbors, "--detect", "--run", run)


def test_a_users_word_stays_text(tiny, output):
    text = output(neighbors, "--token", r"$\x{$", "\x1b[2J", "--model", tiny["roberta"], "--plot", "a.svg")
    assert "\x1b" not in text and r"\x1b[2J" in text
    assert r"$\x{$" in Path("a.svg").read_text()


@pytest.mark.parametrize("count", [2, 4, 16])
def test_a_plot_lists_neighbors_under_their_own_word(trained, monkeypatch, count):
    figures = []
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda figure, *_, **__: figures.append(figure))
    monkeypatch.setattr(plots, "atomic", nullcontext)
    words = ["movie", "book", "good", "bad", *"abcdefghijkl"][:count]
    neighbors.main(["--token", *words, "--run", str(trained("finetune")), "--plot", "a.png"])
    figures[0].draw_without_rendering()
    for ax in figures[0].axes[:2]:
        boxes = [Text.get_window_extent(text) for text in ax.texts if isinstance(text, Annotation)]  # without lines
        assert min(box.y0 for box in boxes) >= 0  # inside the picture
        assert len(boxes) == 2 * count and not any(a.overlaps(b) for a, b in combinations(boxes, 2))
        for name, below in zip(boxes[::2], boxes[1::2], strict=True):
            assert name.x0 + name.x1 == pytest.approx(below.x0 + below.x1, abs=2)
            assert 0 < name.y0 - below.y1 < name.height


@pytest.mark.parametrize("middle", [0.5, 0.97])
def test_crowded_polarities_use_the_whole_colour_scale(middle):
    lean, ticks = plots._shades((torch.tensor(middle).logit() + torch.linspace(-0.3, 0.3, 101)).sigmoid().numpy())
    assert lean[[0, 50, 100]] == pytest.approx([-1, 0, 1], abs=0.03)
    assert ticks[0] < ticks[1] == pytest.approx(middle)


def test_no_probability_is_rounded_to_certainty():
    assert [plots._percent(p) for p in (1e-5, 0.25, 0.99999)] == ["<0.1%", "25.0%", ">99.9%"]


def test_mistakes_exit_2(tiny, trained, refusal):
    model = ("--model", tiny["bert"])
    for argv, cause in [
        ((), "--token and --detect"),
        (("--detect",), "use audit.py"),
        (("--token", " ", *model), "cannot read"),
        (("--token", "你", *model), "cannot read"),
        (("--token", "a", "--k", 0, *model), "--k 0"),
        (("--token", "a", "--k", 10**6, *model), "--k 1000000"),
        (("--token", "a", "--plot", "a.txt"), ".png"),
        (("--token", "a", "--run", "absent"), "not a run folder"),
        (("--token", "a", "--run", trained("nfl-f"), "--reference", trained("nfl-f", kind="bert")), "vocabulary"),
    ]:
        assert cause in refusal(neighbors, *argv)
