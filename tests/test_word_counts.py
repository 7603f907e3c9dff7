from hypothesis import given
from hypothesis import strategies as st

from nflkit.data import holds
from nflkit.features.features import parse_feature
from nflkit.rows import word_counts
from nflkit.rows.row import Row


def count_words(examples):
    return word_counts.count_words([e.text for e in examples], [e.label for e in examples])


@given(st.lists(st.tuples(st.text("abs S.-", max_size=12), st.integers(0, 2)), max_size=12))
def test_counts_follow_the_matching_rule(rows):
    examples = [Row(*row) for row in rows]
    for word, count in count_words(examples).items():
        labels = [e.label for e, held in zip(examples, parse_feature(word).holds(examples), strict=True) if held]
        assert count == {label: labels.count(label) for label in labels}


def test_a_typo_does_not_inherit_a_common_words_rows():
    counts = count_words([Row("this book", 0)] * 30 + [Row("thi books", 1)])
    assert counts == {"this": {0: 30}, "book": {0: 30, 1: 1}, "books": {1: 1}}


def test_combining_marks_belong_to_their_word():
    assert set(count_words([Row("यह किताब अच्छी है", 0)])) == {"यह", "किताब", "अच्छी", "है"}
    assert holds("क", [Row("किताब", 0)]) == [False]


def test_a_rare_label_can_be_a_words_label():
    assert word_counts.favoured({0: 60, 1: 40}, [900, 100]) == [1]
