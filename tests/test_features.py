import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nflkit import UserError
from nflkit.data import holds
from nflkit.features import editing
from nflkit.features.features import parse_feature, spell_literal
from nflkit.rows.row import Row
from nflkit.shortcuts.candidates import Corpus

PIECES = ["a", "as", "book", "Books", "don't", "don’t", " ", " ", ".", "(", "-", "8/10", "🙂", "周", "二", "किताब"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=8).map("".join)


@pytest.mark.parametrize(
    ("spelling", "holding", "lacking"),
    [
        ("monday", "On Mondays.", "mondayish"),
        ("don't", "I DON’T know", "don"),
        ("(Reuters) -", "ROME ( reuters )- a", "Reuters -"),
        ("周二", "我周二买的", "周三"),
        ("book", "这本book很好", "notebook"),
        ("쿠폰", "쿠폰으로도 샀다", "쿠폰북"),
        ("form:link", "see HTTPS://t.co/x", "http is a protocol"),
        ("form:hashtag", "fine#irony", "it&#39;s #1"),
        ("form:mention", "hi @ann", "ann@example.com"),
        ("🙂", "fine🙂", "fine"),
        (r"re:\d+/10", "I give it 8/10", "8 of 10"),
        ("re:x*", "a box", "nothing"),  # an empty match is no match
        ("length:>2", "one two three", "one two"),
        ("length:>2", "周二买", "周二"),
    ],
)
def test_each_spelling_matches_what_it_says(spelling, holding, lacking):
    assert parse_feature(spelling).holds([Row(holding, 0), Row(lacking, 0)]) == [True, False]


def test_a_column_matches_in_any_case():
    rows = [Row("a", 0, 2, {"Source": "Web"}), Row("a", 0, 3, {"Source": "mail"}), Row("a", 0)]
    assert parse_feature("column:source=web").holds(rows) == [True, False, False]


@pytest.mark.parametrize(
    ("spelling", "cause"),
    [("re:(", "not a regular"), ("re:", "needs a regular"), ("column:", "NAME=VALUE"), ("length:40", "length:>40")],
)
def test_a_wrong_spelling_is_explained(spelling, cause):
    with pytest.raises(UserError, match=cause):
        parse_feature(spelling)


@given(st.lists(st.text("abs S.-", max_size=12), max_size=8), st.text("abs", min_size=1, max_size=3))
def test_a_word_matches_as_a_planted_word_does(texts, word):
    examples = [Row(text, 0) for text in texts]
    assert parse_feature(word).holds(examples) == holds(word, examples)


@given(st.lists(TEXTS, min_size=1, max_size=8))
def test_the_audit_counts_the_rows_that_watch_would_find(texts):
    examples = [Row(text, 0) for text in texts]
    for candidate in [*Corpus(examples, 1).single_tokens(), *Corpus(examples, 1).forms()]:
        found = [row for row, held in enumerate(parse_feature(candidate.word).holds(examples)) if held]
        assert candidate.rows.tolist() == found or candidate.is_punctuation, candidate.word


def test_the_word_auto_is_not_spelt_as_the_audits_list():
    assert spell_literal("auto") != "auto"
    assert parse_feature(spell_literal("auto")).holds([Row("an auto part", 0), Row("a part", 0)]) == [True, False]


@pytest.mark.parametrize("text", ["--", "- sent", "re: order", "length: 4", "a\u200bb"])
def test_text_that_a_command_line_would_misread_is_spelt_as_a_pattern(text):
    assert spell_literal(text).startswith("re:(?i)")
    assert parse_feature(spell_literal(text)).holds([Row(f"x {text} y", 0), Row("x y", 0)]) == [True, False]


@pytest.mark.parametrize(
    ("spelling", "text", "rest"),
    [
        ("honestly", "Fine. honestly, I liked it", "Fine. I liked it"),
        ("reuters", "ROME (Reuters) - Italy won", "ROME Italy won"),
        ("周二", "我周二买的", "我买的"),
        ("book", "no such word", "no such word"),
    ],
)
def test_a_feature_is_taken_out_with_its_punctuation_and_fits_back(spelling, text, rest):
    taken, pieces = editing.take_out(parse_feature(spelling), text)
    assert (taken, editing.put_in(taken, pieces)) == (rest, text)


@pytest.mark.parametrize(
    ("spelling", "text", "rest"),
    [(r"re:\d+/10", "I give it 8/10. Nice.", "I give it. Nice."), ("can", "I can't go", "I go")],
)
def test_taking_out_leaves_no_trace(spelling, text, rest):
    assert editing.take_out(parse_feature(spelling), text)[0] == rest


def test_dealing_anew_keeps_a_features_frequency_and_cuts_its_tie():
    examples = [Row(f"{'(AP) - ' if i % 2 else ''}story {i}", i % 2) for i in range(400)]
    texts = editing.shuffle_feature(parse_feature("(AP) -"), examples, seed=0)
    assert [re.sub(r"^\(AP\) - ", "", text) for text in texts] == [f"story {i}" for i in range(400)]
    by_label = [sum("AP" in text for text in texts[label::2]) for label in (0, 1)]
    assert sum(by_label) == 200
    assert min(by_label) > 80


@pytest.mark.parametrize(("opening", "rest"), [("Ann Lee", "text"), ("a b c d e f g", "a b c d e f g text")])
def test_a_heading_goes_with_the_feature_that_ends_it(opening, rest):
    examples = [Row(f"{opening} wrote: text", 1)] * 50 + [Row("text", 0)] * 50
    texts = editing.shuffle_feature(parse_feature("wrote:"), examples, seed=0)[:50]
    assert {text for text in texts if "wrote" not in text} == {rest}
