import re

import pytest

from conftest import ROOT
from nflkit.settings import DEFAULT_MODEL

PAGES = [ROOT / "README.md", ROOT / "corpus/README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_walkthrough_runs(tiny, capsys):
    snippets = re.findall(r"```python\n(.*?)```", (ROOT / "docs/walkthrough.md").read_text(encoding="utf-8"), re.DOTALL)
    exec("\n".join(snippets).replace(f'"{DEFAULT_MODEL}"', repr(tiny["roberta"])), {})
    assert capsys.readouterr().out.count(",") >= 4  # five neighbors


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([\w./-]*)(?:#([\w-]+))?\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
