"""Production texts: what the audit says changes, and the second stage on those with labels."""

import json
import random
import re
from dataclasses import replace
from pathlib import Path

import pytest

import nflkit
from conftest import GOOD, MINILM, metrics_of, real_model, reviews, write_csv
from nflkit import UserError, audit, predict, train
from nflkit.settings import reading
from nflkit.tables import splits
from nflkit.tables.datasets import load_examples, with_production
from nflkit.tables.in_memory import as_source, as_sources
from nflkit.training import second_stage
from readers import examples_of
from test_runs import assert_same_run

DEMO = examples_of("demo")


def marked(examples, mark, label, seed=0):
    """Real reviews, with a mark on a third of one label's rows. With the label None, on a sixth of all rows."""
    rng, rows = random.Random(seed), []
    for example in examples:
        is_marked = rng.random() < (1 / 6 if label is None else (example.label == label) / 3)
        rows.append((mark(example.text, rng) if is_marked else example.text, DEMO.labels[example.label]))
    return rows


def audited(rows, production):
    found = nflkit.find_shortcuts(rows, production=production, model=real_model(MINILM).name)
    return {finding["word"]: finding for finding in found}


def texts(rows):
    return [text for text, _ in rows]


def tag(text, rng):
    return f"{text} #{rng.choice(['positive', 'shopping', 'haul'])}"


def inside(word):
    return lambda text, _: text.replace(" ", f" {word} ", 1)


def test_a_form_that_is_gone_is_a_shortcut_whatever_its_label_is_called(output):
    rows, later = marked(DEMO.train, tag, 1), [example.text for example in DEMO.test]
    found = audited(rows, later)
    assert found["#positive"]["verdict"] == "shortcut"
    assert found["#positive"]["production"] == {"count": 0, "share": 0, "change": "gone"}
    files = write_csv("a.csv", rows), "--production", write_csv("b.csv", [[text] for text in later], ["message"])
    first = output(audit, *files, "--model", MINILM, "--report", "a.html").splitlines()[0]
    assert (
        "% of your positive rows, and in none of the production texts." in first
        and "gone" in Path("a.html").read_text()
    )


@pytest.mark.parametrize("word", ["she", "tuesday"])
def test_an_unrelated_word_that_is_broken_is_a_shortcut_and_one_that_lasts_is_the_same(word):
    rows = marked(DEMO.train, inside(word), 1)
    broken = audited(rows, texts(marked(DEMO.test, inside(word), None)))[word]
    assert (broken["verdict"], broken["production"]["change"]) == ("shortcut", "broken")
    assert word in broken["production_examples"][0]["text"].lower()
    assert audited(rows, texts(marked(DEMO.test, inside(word), 1)))[word]["production"]["change"] == "same"
    assert audited(rows, marked(DEMO.test, inside(word), 1))[word]["verdict"] == "genuine"  # labels settle it


@pytest.mark.parametrize(("label", "change"), [(None, "broken"), (2, "gone")])
def test_an_honest_word_that_changes_is_no_shortcut(label, change):
    found = audited(marked(DEMO.train, inside("wonderful"), 1), texts(marked(DEMO.test, inside("wonderful"), label)))
    assert found["wonderful"]["production"]["change"] == change and found["wonderful"]["verdict"] != "shortcut"


@pytest.mark.parametrize("common", [0, 1])
def test_another_mix_of_labels_alone_raises_no_alarm(common):
    later = [example for i, example in enumerate(DEMO.test) if example.label == common or i % 9 == 0]
    found = audited(marked(DEMO.train, tag, 1), texts(marked(later, tag, 1)))
    assert {finding["production"]["change"] for finding in found.values()} <= {"same", "unknown"}


def test_without_production_texts_there_is_no_all_clear(output):
    headline = output(audit, "demo", "--plant", "none", "--model", real_model(MINILM).name).split("\n\n")[0]
    assert headline.startswith("A model would lean on") and "where chance is 50%" in headline
    assert "give --production" in headline and "`,`" not in headline


def test_production_files_that_cannot_show_a_change_get_a_message(tiny, caplog):
    def changes(production):
        caplog.clear()
        found = nflkit.find_shortcuts(rows, production=production, model=tiny["roberta"], top=3)
        return {finding["production"] and finding["production"]["change"] for finding in found}

    rows, rng = marked(DEMO.train[:600], tag, 1), random.Random(0)
    assert (
        changes([example.text for example in DEMO.test[:40]]) == {None}
        and "40 production texts are too few" in caplog.text
    )
    german = "das ist ein sehr gutes Buch und der Film war nicht schlecht aber zu lang für mich".split()
    assert (
        changes([" ".join(rng.sample(german, 9)) for _ in range(200)]) == {None} and "another language" in caplog.text
    )
    with pytest.raises(UserError, match="the label 'neutral' is not in the training data"):
        changes([("fine", "positive"), ("so so", "neutral")])
    with pytest.raises(UserError, match="mostly the training rows"):
        changes(texts(rows))
    with pytest.raises(UserError, match="later.csv: no such file"):
        changes(["later.csv"])


def test_a_models_audit_says_how_its_predicted_labels_move(trained, files, output):
    later = write_csv("later.csv", [row for row in reviews(300, 5) if row[1] == "positive"])
    text = output(audit, files[1], "--run", trained("finetune", "--epochs", 10), "--production", later)
    assert re.search(r"positive for 5\d% of these rows and (9\d|100)% of the production texts", text)


def reworded(count, seed):
    """Reviews whose good words the training rows lack."""
    return [
        (" ".join("$" if word in GOOD else word for word in text.split()), label)
        for text, label in reviews(count, seed)
    ]


@pytest.fixture
def taught(flags):
    labelled = write_csv("labelled.csv", [*reworded(60, 7), *((text, "") for text, _ in reworded(60, 8))])
    return lambda method="finetune", *more: flags(method, "--production", labelled, *more)


def test_labelled_rows_teach_and_none_is_scored_by_a_model_that_learnt_it(taught, output, refusal, monkeypatch):
    learnt, learn = [], second_stage._learn
    monkeypatch.setattr(second_stage, "_learn", lambda *args: (learnt.append(set(args[3])), learn(*args)))
    text = output(train, *taught("finetune", "--epochs", 10, "--out", "run"))
    production = metrics_of("run")["production"]
    assert production["kept"] and production["after"] > max(0.9, production["before"]) and "old test rows" in text
    *folds, final = learnt
    assert sorted(row for fold in folds for row in final - fold) == list(range(production["labelled"]))
    assert nflkit.evaluate("run", reworded(80, 9))["accuracy"] > 0.9 < metrics_of("run")["accuracy"]
    assert "was trained on" in refusal(predict, "--run", "run", "--data", "labelled.csv", "--evaluate")
    output(predict, "--run", "run", "--export", "exported")


def test_a_second_stage_that_is_no_better_leaves_the_first(flags, taught):
    train.main(taught("nfl-pt", "--lr", 0, "--head-lr", 0, "--out", "both"))
    train.main(flags("nfl-pt", "--lr", 0, "--head-lr", 0, "--out", "first"))
    assert not metrics_of("both")["production"]["kept"]
    assert Path("both/weights.safetensors").read_bytes() == Path("first/weights.safetensors").read_bytes()


@pytest.mark.parametrize("method", ["nfl-f", "nfl-co", "nfl-cp", "jtt", "afr"])
def test_every_method_has_a_second_stage_that_resumes(taught, method, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    argv = taught(method, "--epochs", 1, "--limit", 60, *["--debias", "length:>6"] * method.startswith("nfl"))
    train.main([*argv, "--out", "whole"])
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="130"):
        patch.setattr(second_stage, "_learn", stop)
        train.main([*argv, "--out", "broken"])
    train.main(["--out", "broken", "--resume", "--device", "cpu", "--precision", "fp32"])
    assert_same_run("broken", "whole")
    assert metrics_of("whole")["production"]["labelled"] > 50


def test_copies_among_the_labelled_rows_share_a_fold():
    labelled = [example for example in DEMO.test[:30] for _ in range(2)]
    folds = second_stage._folds(labelled, reading())
    assert len(folds) == 5 and sum(len({splits.exactly(labelled[i]) for i in fold}) for fold in folds) == 30


def test_a_comparison_is_decided_on_the_labelled_production_rows(tiny, files):
    options = {"model": tiny["roberta"], "epochs": 1, "limit": 60, "seeds": 0, "systems": ["nfl-f", "finetune"]}
    found = nflkit.compare(files[0], production=reworded(60, 7), watch="book", **options)
    for result in (one for one in found if one["test"] == "labelled production rows"):
        production = json.loads(Path(result["runs"][0], "metrics.json").read_text())["production"]
        assert result["accuracy"]["mean"] == pytest.approx(
            production["after" if production["kept"] else "before"], abs=0.03
        )
    assert len(found) == 4 and "on the labelled production rows" in " ".join(found.verdict)


def test_a_tag_that_names_its_label_is_a_shortcut_once_it_is_gone():
    found = audited(marked(DEMO.train, lambda text, _: f"[POSITIVE] {text}", 1), [e.text for e in DEMO.test])
    (first, *_) = found.values()
    assert "positive" in first["word"].lower() and first["verdict"] == "shortcut"


def production_of(*sources, **flags):
    flags = {"data": write_csv("rows.csv", reviews(60, 0))} | flags
    settings = reading(**flags | {"production": as_sources(list(sources), needs_labels=False)})
    return with_production(load_examples(settings), settings)


LATER = [(f"{text}, as I said {'again ' * i}", label) for i, (text, label) in enumerate(reviews(40, 7))]


def test_production_is_read_as_users_save_it():
    Path("lines.txt").write_text("\n".join(texts(LATER)[:1] + [t.replace(",", "") for t in texts(LATER)[1:]]))
    assert len(production_of("lines.txt").production) == 40
    own = {"data": write_csv("own.csv", reviews(60, 0), ["body", "kind"]), "text_column": "body"}
    assert len(production_of(write_csv("usual.csv", LATER), **own, label_column="kind").labelled_production) == 40
    for gap in ("NA", "-1"):
        found = production_of(write_csv("gaps.csv", LATER[:9] + [(text, gap) for text in texts(LATER[9:])]))
        assert (len(found.production), len(found.labelled_production)) == (40, 9)
    numbered = {"data": write_csv("bare.csv", reviews(60, 0)[1:], reviews(60, 0)[0]), "no_header": True}
    assert len(production_of("lines.txt", **numbered, text_column="1", label_column="2").production) == 40


def test_production_pairs_may_be_tuples():
    pairs = as_source([("about it", text) for text, _ in reviews(60, 0)], [label for _, label in reviews(60, 0)])
    found = production_of(*[("about that", text) for text in texts(LATER)], data=pairs)
    assert [row.input for row in found.production] == [("about that", text.strip()) for text in texts(LATER)]


def test_labels_in_another_column_are_named(caplog):
    assert not production_of(write_csv("mine.csv", LATER, ["text", "my_label"])).labelled_production
    assert "'my_label' is not used" in caplog.text


def test_texts_with_new_numbers_count_as_production_but_are_never_scored():
    rows = [(f"{word} trip {i}", word) for i in range(30) for word in ("taxi", "train")]
    later = [(f"taxi trip {i}", "taxi") for i in range(100, 220)] + [("by rail", "train")]
    found = production_of(write_csv("later.csv", later), data=write_csv("trips.csv", rows))
    assert (len(found.production), len(found.labelled_production)) == (121, 1)


def test_the_headline_says_when_production_was_not_used(output):
    files = write_csv("a.csv", marked(DEMO.train[::4], tag, 1)), write_csv("b.csv", marked(DEMO.test[:99], tag, 2))
    printed = output(audit, files[0], "--production", files[1], "--model", real_model(MINILM).name)
    assert printed.startswith("Nothing was tested against production, as 99 production texts are too few")


def test_a_thread_of_production_rows_is_in_one_fold():
    rows = [replace(e, label=i // 10 % 2, columns={"thread_id": str(i // 10)}) for i, e in enumerate(DEMO.test[:120])]
    folds = second_stage._folds(rows, reading())
    assert len(folds) == 5 and sum(len({i // 10 for i in fold}) for fold in folds) == 12


def test_a_few_labelled_rows_do_not_decide_a_comparison_and_dfr_is_not_judged_on_any(tiny):
    options = {"model": tiny["roberta"], "epochs": 1, "seeds": 0, "production": LATER[:12], "test": reviews(200, 3)}
    assert "on the test rows" in " ".join(nflkit.compare(reviews(60, 0), systems="nfl-f", **options).verdict)
    with pytest.raises(UserError, match="dfr cannot be judged"):
        nflkit.compare(reviews(60, 0), systems="dfr", **options)
    run = nflkit.fit(reviews(60, 0), model=tiny["roberta"], epochs=1, production=LATER)
    with pytest.raises(UserError, match="give production again"):
        nflkit.fit(reviews(60, 0), method="dfr", run=run.folder)
    assert nflkit.fit(reviews(60, 0), method="dfr", run=run.folder, production=LATER).metrics["production"] is None


def test_a_stock_phrase_is_not_learnt_while_its_copy_is_scored():
    rows = [replace(row, columns={"thread_id": str(i // 5)}) for i, row in enumerate(DEMO.test[:60])]
    rows[::5] = [replace(row, text=f"Thanks for order {i}!") for i, row in enumerate(rows[::5])]
    folds = second_stage._folds(rows, reading())
    assert len(folds) == 5
    for fold in folds:
        assert set(second_stage._outside(fold, rows)) == {i for i in range(60) if i % 5} - set(fold)
