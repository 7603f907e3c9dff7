"""The training file fixes the columns, and nothing is taken for a true label in silence."""

import json
import shlex
from collections import Counter
from pathlib import Path

import pytest

import nflkit
from conftest import LONGER, MINILM, metrics_of, real_model, reviews, write_csv
from nflkit import UserError, train
from nflkit.commands import audit, predict
from readers import examples_of
from test_leaks import ROWS, read

PHONE = ROWS.parent / "advice/phone_train.csv"


def labels_of(dataset):
    return {row.text: dataset.labels[row.label] for row in dataset.labelled_production}


def test_a_label_beside_a_confidence_is_not_used_unless_it_is_named(caplog, trained):
    log = ROWS / "service_log.csv"
    assert (
        not examples_of(PHONE, production=log).labelled_production and "may hold a model's predictions" in caplog.text
    )
    assert len(examples_of(PHONE, production=log, label_column=f"{log}=label").labelled_production) == 400
    with pytest.raises(UserError, match="stands beside 'confidence'.*--label-column label"):
        nflkit.evaluate(trained("nfl-f"), log)
    found = nflkit.find_shortcuts(PHONE, production=log, model=real_model(MINILM).name)
    assert [one["word"] for one in found if one["verdict"] == "shortcut"] == ["Sent from my phone"]


@pytest.mark.parametrize("name", ["p.jsonl", "p.json", "p.csv"])
def test_our_own_output_is_never_truth(trained, output, refusal, name):
    texts = write_csv("texts.csv", [row[:1] for row in reviews(40, 5)], ["text"])
    output(predict, "--run", trained("nfl-f"), "--data", texts, "--out", name)
    for more in ([], ["--label-column", "predicted_label" if name == "p.csv" else "label"]):
        assert "label" in refusal(predict, "--run", trained("nfl-f"), "--data", name, "--evaluate", *more)
    assert not examples_of(ROWS / "train.csv", production=name).labelled_production


def test_a_column_that_stood_beside_the_training_label_is_never_the_label(tiny):
    recent = ROWS / "urgent_recent.csv"
    run = nflkit.fit(ROWS / "urgent_train.csv", label_column="urgent", production=recent, model=tiny["bert"], epochs=1)
    assert run.metrics["production"] is None
    with pytest.raises(UserError, match="no label column"):
        run.evaluate(recent)


def test_the_majority_of_annotators_decides_in_any_order_and_a_draw_has_no_label(caplog):
    header, *rows = read("annotators.csv")
    found = [
        labels_of(examples_of(ROWS / "plain_train.csv", production=write_csv("a.csv", some, header)))
        for some in (rows, rows[::-1])
    ]
    votes = Counter((row[6], row[5]) for row in rows)
    assert found[0] == found[1] and all(votes[text, label] >= 2 for text, label in found[0].items())
    assert "production texts have labels that disagree" in caplog.text
    files = [
        write_csv(f"{label}.csv", [("so so", label), ("a fine day", "positive")]) for label in ("negative", "positive")
    ]
    for order in (1, -1):
        assert labels_of(examples_of(ROWS / "train.csv", production=files[::order])) == {"a fine day": "positive"}


def test_another_coding_of_the_labels_is_named():
    with pytest.raises(UserError, match="'-1', '1'.*'0', '1'|'0', '1'.*'-1', '1'"):
        examples_of(ROWS / "urgent_train.csv", label_column="sentiment", production=ROWS / "minus_one_prod.csv")


def test_an_unused_column_of_labels_is_named_beside_a_file_that_has_labels(caplog):
    files = [ROWS / "prod.csv", ROWS / "gold_prod.csv"]
    assert len(examples_of(ROWS / "train.csv", production=files).labelled_production) == 40
    advice = shlex.split(caplog.text.partition("add --label-column ")[2].splitlines()[0])
    assert len(examples_of(ROWS / "train.csv", production=files, label_column=advice).labelled_production) == 140


def test_a_dash_is_no_class(caplog):
    names = ["entailment", "neutral", "contradiction"]
    rows = [
        {"gold_label": "-" if i < 10 else names[i % 3], "sentence1": text, "sentence2": f"it is {i}"}
        for i, (text, _) in enumerate(reviews(200, 0))
    ]
    Path("a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    dataset = examples_of("a.jsonl")
    assert (dataset.labels, len(dataset.train)) == (sorted(names), 190) and "10 with no label" in caplog.text


def test_a_discarded_response_is_refused():
    with pytest.raises(UserError, match="discarded.*not a true one"):
        examples_of(ROWS / "argilla_export.jsonl", label_column="label.responses")


def test_a_new_label_in_production_is_counted_with_the_way_to_add_it():
    later = reviews(30, 5) + [(f"where is my parcel {word}", "delivery") for word in "abcdefg"]
    with pytest.raises(UserError, match="'delivery'.*7 of this file's rows.*training file"):
        examples_of(ROWS / "train.csv", production=write_csv("a.csv", later))


@pytest.mark.parametrize("column", ["label", "predicted_label", "note"])
def test_labels_typed_into_a_file_of_predictions_are_never_overwritten(trained, output, refusal, column):
    source = write_csv("a.csv", [(text, "", "") for text, _ in reviews(9, 5)], ("text", "label", "note"))
    command = ("--run", trained("nfl-f"), "--data", source, "--out", "b.csv")
    output(predict, *command)
    header, *rows = (line.split(",") for line in Path("b.csv").read_text(encoding="utf-8-sig").splitlines())
    for row in rows:
        row[header.index(column)] = "negative" if row[3] == "positive" else "positive"
    typed = Path(write_csv("b.csv", rows, header)).read_bytes()
    assert "--out would replace" in refusal(predict, *command) and Path("b.csv").read_bytes() == typed


def test_one_corrected_prediction_is_not_taken_for_the_work_of_a_threshold(trained, output, refusal):
    command = ("--run", trained("finetune", *LONGER), "--data", write_csv("a.csv", reviews(20, 5)), "--out", "b.csv")
    for threshold in ([], ["--threshold", "positive=0.99"], ["--threshold", "positive=0.99"]):
        output(predict, *command, *threshold)
    Path("b.csv").unlink()
    output(predict, *command)
    header, *rows = (line.split(",") for line in Path("b.csv").read_text(encoding="utf-8-sig").splitlines())
    min((row for row in rows if row[2] == "positive"), key=lambda row: float(row[-1]))[2] = "negative"
    write_csv("b.csv", rows, header)
    assert "typed over its predictions" in refusal(predict, *command)


def test_a_suggested_reply_does_not_excuse_a_confidence():
    rows = [(text, label, 0.9, "Thank you") for text, label in reviews(30, 5)]
    with pytest.raises(UserError, match="may hold a model's predictions"):
        examples_of(write_csv("a.csv", rows, ("text", "label", "confidence", "suggested_reply")))


def test_an_answer_in_words_is_no_verdict_of_a_labelling_tool():
    rows = [(text, label, "a first draft") for text, label in reviews(30, 5)]
    assert len(examples_of(write_csv("a.csv", rows, ("text", "label", "answer"))).train) == 30


def test_minus_one_beside_labels_that_training_lacks_is_a_label():
    with pytest.raises(UserError, match="Training has 'negative', 'positive', and this file '-1', '1'"):
        examples_of(ROWS / "train.csv", production=ROWS / "minus_one_prod.csv")


def test_each_file_has_its_own_encoding():
    western, utf_8 = ROWS / "cp1252_train.csv", ROWS / "utf8_prod.csv"
    for dataset in (
        examples_of(western, encoding="cp1252", production=utf_8),
        examples_of(utf_8, encoding=f"{western}=cp1252", production=western),
    ):
        assert all(row.text.endswith("Très déçu, café.") for row in dataset.train + dataset.production)


def test_the_advice_for_another_text_column_works(refusal, output, tiny):
    command = (ROWS / "plain_train.csv", "--production", ROWS / "log_other_names.csv", "--model", tiny["bert"])
    advice = shlex.split(refusal(audit, *command).partition("choose one with ")[2].replace("NAME", "input_text"))
    assert "in production" in output(audit, *command, *advice)


@pytest.mark.parametrize("name", ["lines_comma.txt", "lines_tab.txt"])
def test_lines_are_texts_whatever_marks_they_hold(name):
    found = examples_of(ROWS / "plain_train.csv", production=ROWS / name).production
    assert [row.text.split() for row in found] == [line.split() for line in (ROWS / name).read_text().splitlines()]


def test_a_monitors_probes_count_once():
    log = ROWS / "log_with_probes.jsonl.gz"
    found = nflkit.find_shortcuts(ROWS / "plain_train.csv", production=log, model=real_model(MINILM).name)
    assert {one["production"]["change"] for one in found} <= {"same", "unknown"}


def test_empty_texts_are_called_so():
    with pytest.raises(UserError, match="the texts in 'text' are empty"):
        examples_of(ROWS / "train.csv", production=ROWS / "empty_texts.csv")


def test_a_columns_name_may_hold_an_equals_sign(tiny):
    found = nflkit.find_shortcuts(
        ROWS / "equals_pair.csv", text_column="premise", pair_column="answer (1=short)", model=tiny["bert"]
    )
    assert "side:answer (1=short)" in {one["word"] for one in found}


def test_another_file_that_differs_says_which_column_it_took(caplog):
    examples_of(ROWS / "train.csv", test=write_csv("a.csv", reviews(9, 5), ("review", "sentiment")))
    assert "the text is read from 'review', where training had 'text'" in caplog.text
    assert "the label is read from 'sentiment', where training had 'label'" in caplog.text


def service_log(name="log.csv", header=("text", "label", "confidence"), confidence="0.97"):
    return write_csv(name, [(text, label, confidence) for text, label in reviews(60, 8)], header)


def test_the_training_files_flag_does_not_vouch_for_a_log(files, trained, refusal):
    assert not examples_of(files[0], production=service_log(), label_column="label").labelled_production
    going_on = ("--from", trained("finetune"), "--production", "log.csv", "--label-column")
    assert "Of the 0 labelled rows" in refusal(train, *going_on, "label")
    train.main([*map(str, going_on), "log.csv=label", "--out", "vouched"])
    assert metrics_of("vouched")["production"]["labelled"] > 50


@pytest.mark.parametrize(("name", "value"), [("score", "97.3"), ("score", "97%"), ("p_pos", "0.9"), ("prob1", "1")])
def test_other_forms_of_a_confidence_are_seen(files, name, value):
    log = service_log(header=("text", "label", name), confidence=value)
    assert not examples_of(files[0], production=log).labelled_production


@pytest.mark.parametrize("out", ["again.csv", "again.jsonl"])
def test_a_log_that_went_through_predict_is_still_no_truth(trained, files, output, refusal, tiny, out):
    run = ("--run", trained("nfl-f"))
    output(predict, *run, "--data", service_log(), "--out", out)
    assert "predictions" in refusal(predict, *run, "--data", out, "--evaluate")
    output(audit, *run, "--production", out, "--to-label", "sheet.csv", "--count", 5)
    assert Path("sheet.csv").read_text(encoding="utf-8-sig").splitlines()[0] == "text,label"


def test_runs_that_read_other_label_columns_get_no_verdict(tiny, refusal, output):
    def rows(seed):
        return [(text, i % 2, i // 2 % 2) for i, (text, _) in enumerate(reviews(60, seed))]

    header = ("text", "sentiment", "urgent")
    run = nflkit.fit(write_csv("a.csv", rows(1), header), label_column="urgent", model=tiny["bert"], epochs=1)
    run.export("exported")
    judging = ("--run", run.folder, "--run", "exported", "--data", write_csv("b.csv", rows(2), header), "--evaluate")
    assert "different label columns, so none is better" in output(predict, *judging)
    assert "holds a model" in refusal(train, "--from", "exported", "--production", "b.csv", "--out", "exported")


def test_a_logs_own_answers_are_no_verdicts():
    rows = [(text, label, ("reply", "ignore")[i % 2]) for i, (text, label) in enumerate(reviews(30, 5))]
    assert len(examples_of(write_csv("a.csv", rows, ("text", "label", "answer"))).train) == 30
