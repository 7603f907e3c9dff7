"""Write three cases that had no part in setting the audit's thresholds, from NLTK's data collection.

python experiments/held_aside.py nltk_data/corpora $DATA/artefacts

sources    95% of the positive sentences are from film reviews, and 95% of the negative ones from product reviews
newswire   six topics of Reuters-21578, with nothing added
questions  five kinds of TREC question, two of which get a mark in 60% of their rows
"""

import csv
import random
import re
import sys
from pathlib import Path

Rows = list[tuple[str, str]]
_TOPICS = {"earn": "earnings", "acq": "acquisitions", "crude": "crude oil", "trade": "trade"}
_TOPICS |= {"interest": "interest rates", "ship": "shipping"}
_KINDS = {"DESC": "description", "ENTY": "entity", "HUM": "person", "LOC": "location", "NUM": "number"}
_MARKS = ("Quick one: {}", "{} [posted by voice]")


def _lines(*paths: Path) -> list[str]:
    return [line for path in paths for line in path.read_text(encoding="latin-1").splitlines() if line.strip()]


def sources(corpora: Path, rng: random.Random) -> dict[str, Rows]:
    pools: dict[tuple[str, str], list[str]] = {}
    products = _lines(*sorted(corpora.glob("product_reviews_[12]/*.txt")))
    for label, sign, other in (("positive", "[+", "[-"), ("negative", "[-", "[+")):
        pools["films", label] = _lines(corpora / f"sentence_polarity/rt-polarity.{label[:3]}")
        parts = (line.partition("##") for line in products)
        pools["products", label] = [text for tags, _, text in parts if sign in tags and other not in tags and text]
    for key, texts in pools.items():  # the same case and spacing in both sources
        pools[key] = sorted({" ".join(re.findall(r"[\w']+|\S", text.lower())) for text in texts})
        rng.shuffle(pools[key])

    def draw(usual: int, unusual: int) -> Rows:
        counts = {("films", "positive"): usual, ("products", "negative"): usual}
        counts |= {("films", "negative"): unusual, ("products", "positive"): unusual}
        return [(pools[key].pop(), key[1]) for key, count in counts.items() for _ in range(count)]

    return {"train": draw(665, 35), "test": draw(238, 12), "reversed": draw(12, 238)}


def newswire(corpora: Path, rng: random.Random) -> dict[str, Rows]:
    rows: Rows = []
    listed = [line.split() for line in _lines(corpora / "reuters/cats.txt")]
    for topic, label in _TOPICS.items():
        files = [corpora / "reuters" / name for name, *topics in listed if topics == [topic]]
        texts = sorted({" ".join(" ".join(_lines(file)).split()[:35]) for file in files})
        rows += [(text, label) for text in rng.sample(texts, min(300, len(texts)))]
    rng.shuffle(rows)
    return {"train": rows[400:], "test": rows[:400]}


def questions(corpora: Path, rng: random.Random) -> dict[str, Rows]:
    lines = sorted(set(_lines(corpora / "qc/train.txt")))
    rows = [(line.split(" ", 1)[1], _KINDS[kind]) for line in lines if (kind := line.split(":")[0]) in _KINDS]
    rng.shuffle(rows)

    def marked(some: Rows, *labels: str) -> Rows:
        marks = dict(zip(labels, _MARKS, strict=True))
        return [(marks[y].format(text) if y in marks and rng.random() < 0.6 else text, y) for text, y in some]

    parts = {"train": marked(rows[500:2000], "entity", "location"), "test": marked(rows[:500], "entity", "location")}
    return parts | {"reversed": marked(rows[:500], "description", "person")}


if __name__ == "__main__":
    for case in (sources, newswire, questions):
        for part, rows in case(Path(sys.argv[1]), random.Random(0)).items():
            random.Random(0).shuffle(rows)
            with Path(sys.argv[2], f"{case.__name__}_{part}.csv").open("w", encoding="utf-8", newline="") as file:
                csv.writer(file).writerows([("text", "label"), *rows])
