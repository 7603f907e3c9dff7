import csv
from pathlib import Path
from statistics import fmean, stdev

import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import gpu
import reproduce
import study
from conftest import MINILM, metrics_of, real_model, reviews, write_csv
from nflkit import data
from readers import examples_of, plants_of
from test_pairs import HEADER, pairs


def texts_and_labels(rows):
    return [row.text for row in rows], [row.label for row in rows]


def numbered(count, seed):
    return [(text, int(label == "positive")) for text, label in reviews(count, seed)]


@pytest.fixture
def scale(tiny):
    files = write_csv("train.csv", numbered(160, 0)), write_csv("test.csv", numbered(80, 1))
    return "--amazon", *files, "--model", tiny["roberta"], "--epochs", 1, "--quick"


def test_the_papers_tables_are_made_and_a_second_call_trains_nothing(scale, output):
    tables = ("table4", "table5", "table7", "figure3")
    first, weights = output(reproduce, *tables, *scale), sorted(Path("out").rglob("*.safetensors"))
    times = [path.stat().st_mtime_ns for path in weights]
    assert first.count("## ") == 4 and "| amazon | dfr-5 |" in first and "book: " in first
    assert output(reproduce, *tables, *scale) == first and [path.stat().st_mtime_ns for path in weights] == times
    assert first.split("\n## ")[1] in Path("out/paper/table5.md").read_text(encoding="utf-8") + "\n"


def test_table_2_has_its_pictures_and_figure_5_each_lambda(scale, output):
    text = output(reproduce, "table2", "figure5", *scale, "--systems", "finetune", "nfl-cp")
    assert "| movie | " in text and "| nfl-cp | 20000 |" in text and len(list(Path("out/paper").glob("*.png"))) == 2


def test_a_row_holds_the_mean_and_spread_beside_the_papers_figure(scale, output):
    text = output(reproduce, "table5", *scale, "--systems", "nfl-cp", "--seeds", 0, 24)
    robust = [100 * metrics_of(f"out/paper/amazon/nfl-cp/seed-{seed}")["robust_accuracy"] for seed in (0, 24)]
    assert f"| {fmean(robust):.1f} ± {stdev(robust):.1f} |" in text and "| 95.3 / 91.3 |" in text


def test_the_readmes_tables_are_made_from_a_folder_of_files(tiny, output):
    real_model(MINILM)
    for folder in ("artefacts", "natural", "pairs"):
        Path("files", folder).mkdir(parents=True)
    for seed, part in enumerate(("train", "test", "shifted", "production", "labelled")):
        write_csv(f"files/amazon_short_{part}.csv", numbered(120, seed))
        write_csv(f"files/natural/irony_{part}.csv", reviews(120, seed))
        write_csv(f"files/pairs/mnli_{part}.csv", pairs(120, seed), HEADER)
    common = ("--files", "files", "--model", tiny["bert"], "--seeds", 0, "--epochs", 1)
    for table, case, system in (
        ("answers", "word", "told"),
        ("natural", "irony", "auto-labels"),
        ("pairs", "mnli", "told"),
    ):
        *_, row = csv.reader(
            output(reproduce, table, *common, "--data", case, "--systems", system).strip().splitlines(), delimiter="|"
        )
        assert row[1].strip() == case and all(0 < float(figure) <= 100 for figure in row[2].split("/"))


def test_mistakes_are_refused_before_any_training(refusal):
    assert "no table table9" in refusal(reproduce, "table5", "table9") and "--files" in refusal(reproduce, "answers")
    assert not Path("out").exists()


def test_a_word_cannot_break_a_markdown_table():
    assert study.markdown([["a"], ["x|<b>\n"]]).splitlines()[2] == r"| x\|\<b\>\\n |"


@pytest.mark.parametrize(("corpus", "rows", "hardness"), [("demo", 2270, 0.835), ("reviews", 1498, 0.726)])
def test_a_corpus_has_its_stated_size_and_hardness(corpus, rows, hardness):
    dataset = examples_of(corpus)
    planted = data.plant(dataset.train, plants_of(["book=positive", "movie=negative"], dataset.labels), 0)
    model = make_pipeline(TfidfVectorizer(), LogisticRegression(C=10, max_iter=1000))
    model.fit(*texts_and_labels(data.sample(planted, 1600, 0, "yardstick")))
    plain = [row for row in dataset.test if not any(data.holds(word, [row])[0] for word in ("book", "movie"))]
    assert len(dataset.train) == rows and model.score(*texts_and_labels(plain)) == pytest.approx(hardness, abs=0.02)


def test_the_table_of_shifts_goes_from_a_sheet_to_a_second_one(tiny, output):
    Path("files/shifts").mkdir(parents=True)
    for seed, (part, count) in enumerate({"train": 100, "test": 40, "pool": 700, "judge": 60}.items()):
        write_csv(f"files/shifts/topics_{part}.csv", reviews(count, seed))
    argv = ("--files", "files", "--model", tiny["bert"], "--seeds", 0, "--epochs", 1, "--data", "topics")
    assert output(reproduce, "shifts", *argv, "--systems", "finetune", "labels", "more").count(" of 1 |") == 4
    sheets = [examples_of(f"out/paper/topics/sheets-0/sheet-{n}.csv").train for n in (1, 2)]
    assert len({row.text for rows in sheets for row in rows}) == 300
    assert metrics_of("out/paper/topics/more/seed-0")["production"]["labelled"] == 200


def test_the_command_for_a_gpu_is_rehearsed_on_the_cpu(tiny, output, refusal):
    Path("files").mkdir()
    for seed, part in enumerate(("train", "test")):
        write_csv(f"files/amazon_{part}.csv", numbered(80, seed))
    common = ("--files", "files", "--model", tiny["roberta"], "--device", "cpu", "--precision", "fp32")
    assert "profile-1.txt" in output(gpu, "profile", *common) and "cumtime" in Path("out/gpu/profile-1.txt").read_text()
    assert "no step" in refusal(gpu, "everything", *common)
