import re

import pytest

from conftest import MINILM, ROOT, program_of, real_model

PAGES = [ROOT / "README.md", ROOT / "corpus/README.md", ROOT / "experiments/README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_walkthrough_runs_and_nfl_beats_fine_tuning_at_its_end(tiny):
    real_model(MINILM)
    names = {}
    exec(program_of("docs/walkthrough.md", tiny["roberta"]), names)
    entries = names["nearest"].ids[0].tolist()
    assert len(set(entries)) == 5 and names["base"].tokenizer.token_to_id("movie") not in entries
    assert names["robust"]["nfl-cp"] > names["robust"]["finetune"] + 0.2
    closest = names["closest"]
    assert closest["finetune"][0] in names["OPINIONS"][1] and closest["nfl-cp"][0] == closest["pretrained"][0] == "that"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([\w./-]*)(?:#([\w-]+))?\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
