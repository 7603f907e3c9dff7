from types import SimpleNamespace

import pytest

from nflkit.models.checkpoint import open_model
from nflkit.models.tokenization import count_unknown, tokenize
from nflkit.predict import Predictor


@pytest.mark.parametrize(("kind", "count"), [("bert", 2), ("xlm-roberta", 2), ("deberta", 2), ("roberta", 0)])
def test_texts_of_only_unknown_tokens_are_counted(tiny, kind, count):
    tokenizer = open_model(tiny[kind]).tokenizer
    tokens, _ = tokenize(tokenizer, ["你好", "a fine movie", "🙂 🙂", "fine 你好"], 16)
    assert count_unknown(tokenizer, tokens) == count


def test_a_predictor_warns_of_them(trained, caplog):
    predictor = Predictor(trained("nfl-f", kind="bert"), "cpu", "fp32")
    caplog.clear()
    predictor(["a fine movie", "fine 你好"])
    assert caplog.messages == []
    predictor(["你好", "fine", "\u200b", ""])
    assert "knows no token of 2 texts" in caplog.text


def test_long_texts_are_tokenised_a_few_at_a_time_to_the_same_ids(tiny, monkeypatch):
    monkeypatch.setattr("nflkit.models.tokenization._CHARACTERS_AT_ONCE", 10_000)
    tokenizer, sizes = open_model(tiny["roberta"]).tokenizer, []

    def encode(texts):
        sizes.append(len(texts))
        return tokenizer.encode_batch_fast(texts)

    texts = [f"{i} " + "a fine movie " * 300 for i in range(10)]
    tokens, truncated = tokenize(SimpleNamespace(encode_batch_fast=encode, truncation=None), texts, 64)
    assert (sizes, truncated) == ([3, 3, 3, 1], 10)
    tokenizer.enable_truncation(64)
    assert [ids.tolist() for ids in tokens] == [tokenizer.encode(text).ids for text in texts]


def test_a_predictor_reads_only_a_few_long_texts_ahead(trained, monkeypatch):
    monkeypatch.setattr("nflkit.models.tokenization._CHARACTERS_AT_ONCE", 10_000)
    texts = iter(["a fine movie " * 300] * 10)
    next(Predictor(trained("nfl-f"), "cpu", "fp32").stream(texts))
    assert len(list(texts)) == 7
