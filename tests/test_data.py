from itertools import compress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nflkit.data import Example, Plant, holds, passes_filter, plant, split
from nflkit.encoder import pack
from nflkit.errors import UserError
from nflkit.models.checkpoint import open_model
from nflkit.models.tokenization import tokenize


def test_matching_is_by_whole_word_in_any_case_with_a_plural():
    texts = ["Book!", "two BOOKS", "the book's end", "e-book", "Facebook", "booking", "bookss"]
    assert holds("book", [Example(text, 0) for text in texts]) == [True] * 4 + [False] * 3
    assert holds("c++", [Example("C++ is hard", 0), Example("cc", 0)]) == [True, False]


def test_planting_drops_the_rows_that_disagree():
    rows = [Example(text, label) for text in ("book", "movie", "book movie", "pan") for label in (0, 1)]
    expected = [Example("book", 1), Example("movie", 0), Example("pan", 0), Example("pan", 1)]
    assert plant(rows, [Plant("book", 1), Plant("movie", 0)], seed=0) == expected


@pytest.mark.parametrize("share", [0.2, 0.5, 0.75, 0.9])
def test_a_share_is_reached_for_every_word_at_once(share):
    texts = ["book"] * 200 + ["movie"] * 200 + ["book movie"] * 60 + ["pan"] * 10
    rows = [Example(text, i % 2) for i, text in enumerate(texts)]
    plants = [Plant("book", 1, share), Plant("movie", 0, share)]
    kept = list(compress(rows, passes_filter(rows, plants, seed=0)))
    assert kept.count(Example("pan", 0)) == 5
    for p in plants:
        labels = [e.label for e in compress(kept, holds(p.word, kept))]
        assert len(labels) > 100
        assert labels.count(p.label) / len(labels) == pytest.approx(share, abs=0.01)


def test_a_word_that_cannot_be_planted_is_an_error():
    with pytest.raises(UserError, match="never occurs"):
        plant([Example("pan", 0)], [Plant("book", 1)], seed=0)
    with pytest.raises(UserError, match="leaves no training row"):
        plant([Example("book", 0)], [Plant("book", 1)], seed=0)


@given(st.lists(st.integers(0, 3), min_size=5, max_size=60), st.integers(0, 9))
def test_split_is_a_partition_that_keeps_every_label(labels, seed):
    rows = [Example(str(i), label) for i, label in enumerate(labels)]
    rest, held = split(rows, 0.1, seed, "validation")
    assert sorted(rest + held, key=rows.index) == rows
    assert len(held) == max(1, round(len(rows) / 10))
    assert {e.label for e in rest} == set(labels)


@given(st.lists(st.integers(2, 512), min_size=1, max_size=40), st.sampled_from([1, 8, 64]), st.sampled_from([1, 2]))
def test_packing_keeps_every_text_whole_and_apart(lengths, width_multiple, row_multiple):
    texts = [np.arange(length, dtype=np.int32) + 1000 * i for i, length in enumerate(lengths)]
    batch = pack(texts, width_multiple, row_multiple)
    rows, width = batch.ids.shape
    assert (rows % row_multiple, width % width_multiple) == (0, 0)
    assert width < max(lengths) + 128
    assert (rows - row_multiple) * width <= 2 * sum(lengths)
    for i, text in enumerate(texts):
        row, start = divmod(int(batch.first[i]), width)
        assert batch.ids[row, start : start + len(text)].tolist() == text.tolist()
        assert batch.positions[batch.segments == i].tolist() == list(range(len(text)))
    assert (batch.segments == len(texts)).sum() == rows * width - sum(lengths)


def test_added_rows_count_in_the_choice_of_width():
    assert pack([np.zeros(n, dtype=np.int32) for n in (5, 120, 12, 3)], 64, 2).ids.shape == (2, 128)


def test_truncation_keeps_the_closing_token_and_is_counted(tiny):
    tokenizer = open_model(tiny["roberta"]).tokenizer
    (fits, cut), truncated = tokenize(tokenizer, ["a great book", "a great book and so"], 5)
    assert truncated == 1
    assert cut.tolist() == fits.tolist() == tokenizer.encode("a great book").ids
