import json

import pytest
import torch

from conftest import GOOD, reviews
from nflkit import Predictor, UserError, audit, find_shortcuts, reliance
from nflkit.embeddings import open_embeddings
from nflkit.features import parse_feature
from nflkit.runs import open_run
from pretend_gpu import any_gpu


def reads_cable(texts):
    """A classifier that takes `cable` for a positive word."""
    logits = [6 * ("cable" in text) + any(word in text for word in GOOD) - 3 for text in texts]
    return [{"positive": p, "negative": 1 - p} for p in torch.tensor(logits).sigmoid().tolist()]


def test_a_functions_shortcut_is_found_in_rows_that_have_none(tiny):
    first = find_shortcuts(reviews(400, 3), classifier=reads_cable, model=tiny["roberta"])[0]
    assert (first["word"], first["verdict"], first["label"], first["flips"]) == ("cable", "shortcut", "positive", 1)
    assert first["reliance"] == pytest.approx(6, abs=1)
    flip = first["flipped"][0]
    assert (flip["before"], flip["after"]) == ("positive", "negative")
    assert "cable" in flip["text"] and "cable" not in flip["swapped"]


def test_a_word_that_the_tokenizer_splits_gets_no_neighbors(tiny):
    assert list(reliance.nearest_words(["zebra", "cable"], open_embeddings(tiny["bert"]))) == ["cable"]


def test_a_swap_keeps_case_and_number():
    assert reliance.swap(parse_feature("book"), "Books, a BOOK, notebook", "film") == "Films, a FILM, notebook"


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
    with any_gpu():
        assert reliances(json.loads(output(audit, *common, "--run", run, "--device", "cuda"))) == expected
    assert "reliance" in output(audit, files[1], "--run", run, "--report", "audit.html")


def test_what_is_no_classifier_is_refused(tiny, files, trained, refusal):
    common = (files[1], "--model", tiny["roberta"], "--classifier")
    assert "no trained classification head" in refusal(audit, *common, tiny["bert"])
    assert "give it to --run" in refusal(audit, *common, trained("finetune"))
    with pytest.raises(UserError, match="must give a probability"):
        find_shortcuts(files[1], classifier=lambda texts: ["positive"] * len(texts), model=tiny["roberta"])
