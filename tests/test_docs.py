import re
import sys

import pytest

from conftest import MINILM, ROOT, program_of, real_model
from nflkit import nfl, train

PAGES = [ROOT / "README.md", ROOT / "corpus/README.md", ROOT / "experiments/README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.fixture(scope="module")
def walkthrough(tiny, tmp_path_factory):
    """The names that the page defines, once it has run with no toolkit to import."""
    real_model(MINILM)
    names = {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NFL_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setattr(nfl, "VARIANTS", dict(nfl.VARIANTS))  # no other test may see the page's variant
        for module in [name for name in sys.modules if name.partition(".")[0] == "nflkit"]:
            patch.setitem(sys.modules, module, None)
        exec(program_of("docs/walkthrough.md", tiny["roberta"]), names)
        names["l1_defaults"] = train.hyperparameters("nfl-l1")
    return names


def test_the_walkthrough_finds_a_words_neighbors(walkthrough):
    entries = walkthrough["nearest"].ids[0].tolist()
    assert len(set(entries)) == 5
    assert walkthrough["base"].tokenizer.token_to_id("movie") not in entries


def test_in_the_walkthrough_nfl_beats_fine_tuning(walkthrough):
    robust, closest = walkthrough["robust"], walkthrough["closest"]
    assert robust["nfl-cp"] > robust["finetune"] + 0.2
    assert closest["finetune"][0] in walkthrough["OPINIONS"][1]
    assert closest["nfl-cp"][0] == closest["pretrained"][0] == "that"


def test_the_walkthroughs_variant_has_its_own_defaults_and_holds_the_encoder_back(walkthrough):
    def drift(method):
        weights, initial = (nfl.constrained_weights(walkthrough["encoders"][name]) for name in (method, "pretrained"))
        return walkthrough["l1_penalty"](weights, initial)

    assert (walkthrough["l1_defaults"].lam, walkthrough["l1_defaults"].bias_lr) == (0.01, 1e-3)
    assert 0 < drift("nfl-l1") < drift("finetune") / 2
    assert walkthrough["robust"]["nfl-l1"] > walkthrough["robust"]["finetune"] + 0.2
    assert walkthrough["closest"]["nfl-l1"][0] == "that"
    assert "nfl-l1" not in nfl.VARIANTS


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([\w./-]*)(?:#([\w-]+))?\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
