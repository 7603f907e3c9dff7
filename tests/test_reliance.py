import json

import pytest
import torch

from conftest import GOOD, reviews, write_csv
from nflkit import Predictor, UserError, find_shortcuts, train
from nflkit.commands import audit
from nflkit.features.features import parse_feature
from nflkit.models.embeddings import open_embeddings
from nflkit.runs import open_run
from nflkit.shortcuts import findings, model_audit


def reads_cable(texts):
    """A classifier that takes `cable` for a positive word."""
    logits = [6 * ("cable" in text) + any(word in text for word in GOOD) - 3 for text in texts]
    return [{"positive": p, "negative": 1 - p} for p in torch.tensor(logits).sigmoid().tolist()]


def test_a_functions_shortcut_is_found_in_rows_that_have_none(tiny):
    first = find_shortcuts(reviews(400, 3), classifier=reads_cable, model=tiny["roberta"])[0]
    assert (first["word"], first["verdict"], first["model_label"], first["flips"]) == (
        "cable",
        "shortcut",
        "positive",
        1,
    )
    assert first["reliance"] == pytest.approx(6, abs=1)
    flip = first["flipped"][0]
    assert (flip["before"], flip["after"]) == ("positive", "negative")
    assert "cable" in flip["text"] and "cable" not in flip["swapped"]


def test_a_word_that_the_tokenizer_splits_gets_no_neighbors(tiny):
    assert list(model_audit.nearest_words(["zebra", "cable"], open_embeddings(tiny["bert"]))) == ["cable"]


def test_a_swap_keeps_case_and_number():
    assert model_audit.swap(parse_feature("book"), "Books, a BOOK, notebook", "film") == "Films, a FILM, notebook"
    assert model_audit.swap(parse_feature("can"), "I can, you can't", "may") == "I may, you can't"


def test_a_run_its_export_and_its_predictor_give_one_audit(trained, files, tiny, output):
    def reliances(found):
        return {f["word"]: pytest.approx(f["reliance"], abs=2e-3) for f in found}

    run = trained("finetune")
    open_run(run).export("exported")
    common = (files[1], "--model", tiny["roberta"], "--precision", "fp32", "--json", "--top", 99)
    expected = {f["word"]: f["reliance"] for f in json.loads(output(audit, *common, "--run", run, "--device", "cpu"))}
    assert len(expected) > 10
    assert reliances(json.loads(output(audit, *common, "--classifier", "exported"))) == expected
    predictor = Predictor(run, "cpu", "fp32")
    assert reliances(find_shortcuts(files[1], classifier=predictor, model=tiny["roberta"], top=99)) == expected
    assert "reliance" in output(audit, files[1], "--run", run, "--report", "audit.html")


def test_what_is_no_classifier_is_refused(tiny, files, trained, refusal):
    common = (files[1], "--model", tiny["roberta"], "--classifier")
    assert "no trained classification head" in refusal(audit, *common, tiny["bert"])
    assert "give it to --run" in refusal(audit, *common, trained("finetune"))
    with pytest.raises(UserError, match="must give a probability"):
        find_shortcuts(files[1], classifier=lambda texts: ["positive"] * len(texts), model=tiny["roberta"])


def test_an_honest_cue_for_a_very_common_label_is_no_shortcut(tiny):
    rows = [
        (text, "negative" if i % 8 == 0 and "cable" not in text else "positive")
        for i, (text, _) in enumerate(reviews(900, 3))
    ]
    rows = [row for i, row in enumerate(rows) if row[1] == "positive" or i % 16]
    first = find_shortcuts(rows, classifier=reads_cable, model=tiny["roberta"])[0]
    assert (first["word"], first["share"]) == ("cable", 1)
    assert "Yet these rows do not tie it to that label." not in first["reasons"]


def test_a_label_that_the_rows_lack_keeps_its_name(tiny):
    def classifier(texts):
        return [{"negative": 0.1, "positive": 0.1, "bug": 0.8 if "cable" in text else 0.01} for text in texts]

    first = find_shortcuts(reviews(400, 3), classifier=classifier, model=tiny["roberta"])[0]
    assert (first["word"], first["model_label"], first["verdict"]) == ("cable", "bug", "unsure")


def test_a_row_that_is_only_the_feature_is_passed_over(trained, tiny):
    rows = [(f"{text} $", label) for text, label in reviews(40, 3)] + [("$", "positive"), *reviews(20, 4)]
    found = find_shortcuts(rows, classifier=Predictor(trained("nfl-f")), model=tiny["roberta"], top=99)
    assert "$" in [f["word"] for f in found]


def test_a_runs_columns_are_used_and_its_model_suggested(flags, tiny, output, monkeypatch):
    own, later = (write_csv(name, reviews(60, 1), ("msg", "team")) for name in ("own.csv", "later.csv"))
    train.main(flags("nfl-f", "--data", own, "--test", later, "--text-column", "msg", "--label-column", "team"))
    monkeypatch.setattr(findings.Report, "shortcuts", property(lambda report: report.suspects[:1]))
    suggested = output(audit, later, "--run", "out/nfl-f").splitlines()[-1]
    assert (
        "--data own.csv --test later.csv --text-column=msg" in suggested and f"--model {tiny['roberta']}" in suggested
    )
