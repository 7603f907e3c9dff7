"""Inputs that are easy to get wrong in silence. Those in tests/cases/misleading are model-written."""

import json
from pathlib import Path

import pytest
import torch
import transformers

import nflkit
from conftest import MINILM, metrics_of, real_model, reviews, write_csv
from nflkit import UserError, train
from nflkit.commands import audit, predict
from nflkit.judging.metrics import calibration_error
from nflkit.nfl import constrained_weights
from nflkit.runtime import Runtime
from nflkit.shortcuts import classifiers
from readers import dataset_of, examples_of
from test_compare import Page
from test_splits import CASES


@pytest.fixture
def quick(tiny):
    """Train on one of the files, with train.py's other flags."""

    def argv(name, *more):
        return [
            "--method",
            "nfl-f",
            "--model",
            tiny["bert"],
            "--epochs",
            "1",
            "--out",
            "run",
            "--data",
            *map(str, (CASES / name, *more)),
        ]

    return argv


def record():
    return json.loads(Path("run/run.json").read_text())


def test_a_target_that_may_be_a_topic_is_asked_about():
    with pytest.raises(UserError, match="'Target', 'Stance': choose with --label-column"):
        examples_of(CASES / "stance.csv", text_column="Tweet")
    rows = [(text, int(label == "positive"), "ab"[i % 2]) for i, (text, label) in enumerate(reviews(40, 0))]
    assert examples_of(write_csv("a.csv", rows, ("text", "target", "site"))).labels == ["0", "1"]


def test_a_title_is_named_and_can_be_joined_to_its_body(quick, output, caplog):
    examples_of(CASES / "title_and_text.csv")
    assert "the model will not read 'title'" in caplog.text
    train.main(quick("title_and_text.csv", "--text-column", "title", "--text-column", "text"))
    results = json.loads(output(predict, "--run", "run", "--data", CASES / "title_and_text.csv", "--json"))
    assert results[0]["text"] == "Poor kettle, one star: The kettle needs a new label."


def test_a_whole_number_is_one_value_however_it_is_written(quick):
    train.main(quick("shops.csv", "--test", CASES / "shops_as_floats.csv", "--watch", "column:shop=1", "column:shop"))
    assert {group["word"] for group in metrics_of("run")["groups"]} == {"column:shop=1", "column:shop=2"}


def test_a_repeated_header_is_named(quick, refusal):
    assert "'site_1', 'site_2'" in refusal(train, *quick("repeated_header.csv", "--watch", "column:site"))


@pytest.mark.parametrize("column", ["slash", "plus", "ampersand"])
def test_several_labels_are_refused_whatever_joins_them(column):
    with pytest.raises(UserError, match="several labels"):
        examples_of(CASES / "several_labels.csv", label_column=column)


def test_a_class_labels_name_wins_over_its_number():
    dataset = dataset_of(str(CASES / "stars.parquet"), str(CASES / "stars_test.csv"))
    assert [dataset.labels[example.label] for example in dataset.test[:3]] == ["1", "2", "3"]


def test_outputs_follow_the_users_numbers(tiny):
    run = nflkit.fit([text for text, _ in reviews(120, 0)], [i % 12 for i in range(120)], model=tiny["bert"], epochs=1)
    run.export("exported")
    assert json.loads(Path("exported/config.json").read_text())["label2id"] == {str(i): i for i in range(12)}
    assert run.settings.method == "finetune"
    table = nflkit.tables.in_memory.as_source({"text": ["a", "b"], "label": [1, 0]})
    table.class_names = {"label": ["ok", "bad"]}
    assert examples_of(table).labels == ["ok", "bad"]


def test_too_many_groups_in_the_test_rows_are_refused_before_training(quick, refusal):
    argv = quick("few_sellers.csv", "--test", CASES / "many_sellers.csv", "--debias", "column:seller")
    assert "220 values" in refusal(train, *argv) and not Path("run").exists()


def test_every_repeated_flag_counts(quick):
    repeated = ("--debias", "monday", "--debias", "home", "--watch", "tent", "--watch", "lamp")
    train.main(quick("plain.csv", *repeated, "--test", CASES / "later_a.csv", "--test", CASES / "shops.csv"))
    metrics = metrics_of("run")
    assert metrics["cancelled"] == ["monday", "home"] and {g["word"] for g in metrics["groups"]} == {"tent", "lamp"}
    assert sum(figures["count"] for figures in metrics["per_class"].values()) > 120


def test_a_group_favours_the_label_that_has_most_of_its_rows(quick, tiny):
    test = CASES / "long_and_short_test.csv"
    train.main(quick("long_and_short.csv", "--test", test, "--watch", "column:site"))
    assert record()["favoured"]["column:site=forum"] == ["bug"]
    options = {"systems": ["nfl-f", "finetune"], "watch": "column:site=forum", "model": tiny["bert"], "epochs": 1}
    assert "cannot show" in nflkit.compare(CASES / "long_and_short.csv", test=test, **options).verdict[0]


def test_a_column_whose_groups_mostly_have_one_label_takes_another_way_and_says_so(quick, caplog):
    train.main(quick("agents.csv", "--debias", "column:agent"))
    assert record()["cancelled"] == {"column:agent": "expert"} and "A weaker method is used" in caplog.text


def test_a_way_that_drops_most_rows_says_so(quick, caplog):
    train.main(quick("agents.csv", "--debias", "column:agent", "--debias-by", "reweight"))
    assert any(r.levelname == "WARNING" and "balancing keeps" in r.message for r in caplog.records)


@pytest.mark.parametrize("name", ["notice_first.csv.gz", "notice_last.csv.gz"])
def test_sources_are_found_and_balanced_wherever_a_notice_stands(name, quick, caplog):
    found = nflkit.find_shortcuts(CASES / name, model=real_model(MINILM).name)
    themes = [finding["word"] for finding in found if finding["verdict"] == "shortcut"]
    assert len(themes) == 2 and all(theme.startswith("theme:") for theme in themes)
    train.main(quick(name, "--debias", *themes))
    kept = next(message for message in caplog.messages if message.startswith("balancing keeps"))
    assert 56 <= int(kept.split()[2]) <= 72  # 32 rows break the tie


def test_a_korean_noun_is_found_with_its_particles():
    found = nflkit.find_shortcuts(CASES / "korean_particles.csv", model=real_model(MINILM).name)
    assert [finding["word"] for finding in found if finding["verdict"] == "shortcut"] == ["쿠폰"]


def test_a_planted_word_matches_as_a_watched_one_does(quick):
    train.main(quick("chinese.csv", "--plant", "周二=positive"))
    planted = metrics_of("run")["groups"]
    train.main(quick("chinese.csv", "--watch", "周二", "--out", "watched"))
    assert [g["count"] for g in planted] == [g["count"] for g in metrics_of("watched")["groups"]]
    assert sum(group["count"] for group in planted) > 15


def test_truncation_is_said_in_a_models_audit_and_in_a_comparison(quick, tiny, output, caplog):
    train.main(quick("short_texts.csv", "--max-length", 24))
    nflkit.runs.open_run("run").export("exported")
    for model in (("--classifier", "exported", "--model", tiny["bert"]), ("--run", "run")):
        text = output(audit, CASES / "word_at_end.csv", *model)
        assert "159 texts are truncated" in text.split("\n\n")[0]
    tests = [CASES / "short_texts.csv", CASES / "word_at_end.csv"]
    caplog.clear()
    nflkit.compare(
        tests[0], test=tests, systems="nfl-f", seeds=0, watch="book", model=tiny["bert"], epochs=1, max_length=24
    )
    assert "160 texts were truncated" in caplog.text and "short_texts.csv is a training row" in caplog.text


def test_another_preset_gets_another_folder_and_a_left_out_flag_is_noticed(tiny):
    options = {"systems": "nfl-f", "seeds": 0, "watch": "monday", "model": tiny["bert"], "epochs": 1}
    practical, paper = (nflkit.compare(CASES / "plain.csv", preset=p, **options) for p in (None, "paper"))
    assert practical[0]["runs"] != paper[0]["runs"]
    nflkit.compare(CASES / "plain.csv", out="mine", head_lr=0.1, **options)
    with pytest.raises(UserError, match="--head-lr was 0.1"):
        nflkit.compare(CASES / "plain.csv", out="mine", **options)


def test_flags_are_keywords_and_dfr_takes_its_runs_lists(tiny):
    rows = reviews(100, 0)
    nflkit.find_shortcuts(rows, model=tiny["bert"], report="a.html")
    run = nflkit.fit(rows, model=tiny["bert"], epochs=1, cuda_graphs=False)
    refitted = nflkit.fit(rows, method="dfr", run=run.folder)
    assert Path("a.html").exists() and refitted.record.data_hash == run.record.data_hash


def test_a_pipelines_own_function_and_a_nested_config_make_no_difference(trained, monkeypatch):
    nflkit.runs.open_run(trained("finetune")).export("exported")
    texts = ["a lovely book", "so dull"]
    expected = classifiers.of_transformers("exported", Runtime("cpu", "fp32")).probabilities(texts)
    pipeline = transformers.pipeline("text-classification", "exported", function_to_apply="none", device="cpu")
    torch.testing.assert_close(classifiers.of_function(pipeline, [], "").probabilities(texts), expected)
    pipeline.model.config = transformers.Gemma3Config(num_labels=2)
    assert classifiers.of_function(pipeline, [], "").labels == ["LABEL_0", "LABEL_1"]


def test_the_penalty_holds_every_matrix_of_gpt_2():
    config = transformers.GPT2Config(n_layer=2, n_embd=8, n_head=2, vocab_size=9)
    assert len(constrained_weights(transformers.GPT2Model(config))) == 10


def test_the_calibration_error_of_a_case_worked_by_hand():
    probabilities = torch.tensor([[0.95, 0.05]] * 4 + [[0.35, 0.65]] * 6)
    assert calibration_error([0, 0, 1, 1] + [1] * 6, probabilities.log()) == pytest.approx(0.4 * 0.45 + 0.6 * 0.35)


def test_a_threshold_gives_the_precision_and_recall_of_its_table(trained, files, output, refusal):
    argv = ("--run", trained("finetune", "--epochs", 8), "--data", files[1])
    (plain,) = json.loads(output(predict, *argv, "--evaluate", "--json"))
    for entry in plain["thresholds"][:5]:
        threshold = ("--threshold", f"{entry['label']}={entry['threshold']}")
        (judged,) = json.loads(output(predict, *argv, "--evaluate", "--json", *threshold))
        assert judged["per_class"][entry["label"]]["recall"] == pytest.approx(entry["recall"])
        for result in json.loads(output(predict, *argv, "--json", *threshold)):
            assert (result["label"] == entry["label"]) == (
                result["probabilities"][entry["label"]] >= entry["threshold"]
            )
    assert "calibration error" in output(predict, *argv, "--evaluate", "--report", "page.html")
    page = Page("page.html").text
    assert f"{argv[1]} has a mean recall of" in page and "negative: precision" in page
    for wrong in ("positive=2", "neutral=0.5", "0.5"):
        assert "write LABEL=P" in refusal(predict, *argv, "--threshold", wrong)
