from collections import Counter
from itertools import compress

import huggingface_hub
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from conftest import reviews, write_csv
from nflkit.data import Plant, holds, plant
from nflkit.errors import UserError
from nflkit.rows import paper_datasets
from nflkit.rows.row import Row
from readers import dataset_of, examples_of, plants_of


def with_labels(*labels):
    return examples_of(write_csv("a.csv", [(f"text {i}", x) for i, x in enumerate(labels)]))


def test_the_bundled_corpus_is_as_promised():
    corpus = dataset_of("reviews")
    assert corpus == dataset_of("reviews", seed=1)
    assert corpus.labels == ["negative", "positive"]
    assert len({e.text for e in corpus.train + corpus.test}) == len(corpus.train + corpus.test) == 1998
    for word in ("book", "movie"):
        assert Counter(e.label for e in compress(corpus.test, holds(word, corpus.test))) == {0: 72, 1: 72}


def test_the_demo_corpus_is_never_changed():
    demo = dataset_of("demo")
    assert demo.digest[:16] == "9143a888c6fd4d71"  # the corpus is never changed
    assert demo.labels == ["negative", "positive"]
    assert len({e.text for e in demo.train + demo.test}) == len(demo.train + demo.test)
    assert len(plant(demo.train, [Plant("book", 1), Plant("movie", 0)], seed=0)) == 1700
    for word in ("book", "movie"):
        assert Counter(e.label for e in compress(demo.test, holds(word, demo.test))) == {0: 110, 1: 110}


def test_labels_are_sorted_and_take_their_most_frequent_spelling():
    dataset = with_labels("positive", "Positive", "Positive ", "negative", "None")
    assert dataset.labels == ["negative", "None", "Positive"]
    assert [e.label for e in dataset.train] == [2, 2, 2, 0, 1]


@pytest.mark.parametrize(
    ("written", "classes"),
    [
        (["pos", "neg", "#N/A", "nan", "NULL"], ["neg", "pos"]),
        (["0", "1", "#DIV/0!", "#REF!"], ["0", "1"]),
        (["yes", "yes", "Yes.", "no", "..."], ["no", "yes"]),
        (["EU", "NA"], ["EU", "NA"]),
        (["TRUE", "False", "NA"], ["False", "TRUE"]),
        (["0", "1", "None", "\\N"], ["0", "1"]),
        (["0.5", "0.50", "1", "NA"], ["0.5", "1"]),
    ],
)
def test_a_missing_label_is_no_class(written, classes):
    assert with_labels(*written).labels == classes


def test_test_labels_keep_their_meaning_in_any_order_and_spelling():
    train = write_csv("train.csv", [("a", "Spam"), ("b", "ham"), ("c", "2")])
    dataset = dataset_of(train, write_csv("test.csv", [("d", "2.0"), ("e", "SPAM")]))
    assert [dataset.labels[e.label] for e in dataset.test] == ["2", "Spam"]
    with pytest.raises(UserError, match="test.csv, row 3: the label 'eggs' is not in the training data"):
        dataset_of(train, write_csv("test.csv", [("d", "ham"), ("e", "eggs")]))


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["yes", "Yes"], "only one class"),
        (range(100, 140), "row 41: .* looks like ids"),
        ([i % 9 / 9 for i in range(200)], "row 3: .* looks like scores"),
        (range(10_050), "row 10002: more than 10,000 different labels"),
    ],
)
def test_a_column_that_holds_no_classes_is_refused(labels, message):
    with pytest.raises(UserError, match=message):
        with_labels(*labels)


def test_gaps_imbalance_and_overlap_are_reported(caplog):
    rows = [(f"text {i}", 0) for i in range(30)] + [("rare", 1), ("", 1), ("a", ""), ("b", "NA")]
    dataset = dataset_of(write_csv("a.csv", rows), write_csv("b.csv", rows[:2]))
    assert (len(dataset.train + dataset.test), dataset.labels) == (31, ["0", "1"])
    for note in (
        "1 rows with no text and 2 with no label",
        "heavy class imbalance",
        "every row of --test is a training row",
    ):
        assert note in caplog.text


def test_without_a_test_file_a_seeded_fifth_is_held_out():
    path = write_csv("a.csv", reviews(100, 0))
    one, again, other = (dataset_of(path, seed=seed) for seed in (0, 0, 1))
    assert (len(one.train), len(one.test)) == (80, 20)
    assert one == again != other


def test_plants_are_parsed():
    specs = ["book=1.0", "movie=A:b:0.9", "pan=a:b"]
    assert plants_of(specs, ["1", "a:b"]) == [Plant("book", 0), Plant("movie", 1, 0.9), Plant("pan", 1)]
    for bad in (["book"], ["=1"], ["book=2"], ["book=1:0"], ["book=1:1.5"], ["book=1:x"], ["book=1", "Book=1"]):
        with pytest.raises(UserError, match="--plant"):
            plants_of(bad, ["0", "1"])


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """Small Parquet files in the layouts of the paper's data sets."""

    def download(repository, filename, repo_type, revision):
        assert repo_type == "dataset"
        names, labels = [f"{filename} {i}" for i in range(400)], [i % 2 for i in range(400)]
        columns = {
            "fancyzhx/amazon_polarity": {"label": labels, "title": [f"T{x}" for x in labels], "content": names},
            "stanfordnlp/sst2": {"idx": list(range(400)), "sentence": names, "label": labels},
            "google/civil_comments": {"text": names, "toxicity": [0.9, 0.5, 0.1, 0.0] * 100},
        }[repository]
        pq.write_table(pa.table(columns), path := tmp_path / filename.replace("/", "-"), row_group_size=64)
        return str(path)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(paper_datasets, "_PAPER_ROWS", 100)


def test_amazon_is_sampled_with_title_colon_body(hub):
    dataset = examples_of("amazon")
    assert (len(dataset.train), len(dataset.test)) == (100, 100)
    assert all(e.text.startswith(f"T{e.label}: amazon_polarity/train") for e in dataset.train)
    assert all(e.text.startswith(f"T{e.label}: amazon_polarity/test") for e in dataset.test)
    assert dataset == examples_of("amazon") != examples_of("amazon", seed=1)


def test_jigsaw_gives_two_disjoint_balanced_samples_of_all_shards(hub):
    dataset = examples_of("jigsaw")
    for rows in (dataset.train, dataset.test):
        assert Counter(e.label for e in rows) == {0: 50, 1: 50}
        assert all(e.label == (int(e.text.split()[1]) % 4 == 0) for e in rows)  # a score of 0.5 is not toxic
        assert len({e.text.split()[0] for e in rows}) == 3
    assert set(dataset.train).isdisjoint(dataset.test)


def test_sst2_is_whole_and_tested_on_its_validation_split(hub):
    dataset = examples_of("sst2")
    assert (len(dataset.train), dataset.test[1]) == (400, Row("data/validation-00000-of-00001.parquet 1", 1))


def test_without_a_network_the_message_points_to_local_files(monkeypatch):
    def download(*args, **kwargs):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    with pytest.raises(UserError, match="--data train.csv"):
        examples_of("amazon")
