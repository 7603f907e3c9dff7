"""Write cases that had no part in setting the audit's thresholds, from NLTK's data collection.

python experiments/held_aside.py nltk_data/corpora $DATA/artefacts

newswire   six topics of Reuters-21578, with nothing added
questions  five kinds of TREC question, two of which get a mark in 60% of their rows
genres     sentences of the Brown corpus, labelled fiction or nonfiction, with nothing added
pros       the pros and the cons of gadgets, with nothing added
crossed    95% of the positive rows are sentences from product reviews, and 95% of the negative ones tweets

These were put aside too, but some rules for sources were then made with them in view:

sources    95% of the positive sentences are from film reviews, and 95% of the negative ones from product reviews
gadgets    95% of the positive rows are the pros of gadgets, and 95% of the negative ones the ends of film reviews
channels   95% of the positive rows are tweets, and 95% of the negative ones the cons of gadgets
opinions   sentences from film reviews and from plot summaries, labelled as such, with nothing added
"""

import csv
import json
import random
import re
import sys
from pathlib import Path

Rows = list[tuple[str, str]]
Pools = dict[str, list[str]]  # the texts of each label
_LABELS = ("positive", "negative")
_TOPICS = {"earn": "earnings", "acq": "acquisitions", "crude": "crude oil", "trade": "trade"}
_TOPICS |= {"interest": "interest rates", "ship": "shipping"}
_KINDS = {"DESC": "description", "ENTY": "entity", "HUM": "person", "LOC": "location", "NUM": "number"}
_MARKS = ("Quick one: {}", "{} [posted by voice]")


def _lines(*paths: Path) -> list[str]:
    return [line for path in paths for line in path.read_text(encoding="latin-1").splitlines() if line.strip()]


def _two_sources(of_positives: Pools, of_negatives: Pools, rng: random.Random) -> dict[str, Rows]:
    """Each source has texts of both labels, but gives 95% of one label's rows."""
    for pools in (of_positives, of_negatives):
        for label, texts in pools.items():  # the same case and spacing in both sources
            pools[label] = sorted({" ".join(re.findall(r"[\w']+|\S", text.lower())) for text in texts})
    for label in _LABELS:
        for pools in (of_positives, of_negatives):
            rng.shuffle(pools[label])

    def draw(usual: int, unusual: int) -> Rows:
        cells = [(of_positives, "positive", usual), (of_negatives, "negative", usual)]
        cells += [(of_positives, "negative", unusual), (of_negatives, "positive", unusual)]
        return [(pools[label].pop(), label) for pools, label, count in cells for _ in range(count)]

    return {"train": draw(665, 35), "test": draw(238, 12), "reversed": draw(12, 238)}


def _as_they_are(pools: Pools, rng: random.Random) -> dict[str, Rows]:
    rows = [(text, label) for label, texts in pools.items() for text in texts]
    rng.shuffle(rows)
    return {"train": rows[500:1900], "test": rows[:500]}


def _product_sentences(corpora: Path) -> Pools:
    parts = [line.partition("##") for line in _lines(*sorted(corpora.glob("product_reviews_[12]/*.txt")))]
    return {
        label: [text for tags, _, text in parts if sign in tags and other not in tags and text]
        for label, sign, other in (("positive", "[+", "[-"), ("negative", "[-", "[+"))
    }


def _pros_and_cons(corpora: Path) -> Pools:
    pools = {}
    for label, name in (("positive", "Pros"), ("negative", "Cons")):
        texts = (re.sub("</?(Pros|Cons)>", "", line) for line in _lines(corpora / f"pros_cons/Integrated{name}.txt"))
        pools[label] = [text for text in texts if len(text.split()) >= 5]
    return pools


def _tweets(corpora: Path) -> Pools:
    """Their emoticons gave the labels, so those go, with names and links."""
    pools = {}
    for label in _LABELS:
        texts = (json.loads(line)["text"] for line in _lines(corpora / f"twitter_samples/{label}_tweets.json"))
        texts = (re.sub(r"@\w+|http\S+|[:;]-?[()DPp]+", "", text) for text in texts)
        pools[label] = [text for text in texts if len(text.split()) >= 5]
    return pools


def sources(corpora: Path, rng: random.Random) -> dict[str, Rows]:
    films = {label: _lines(corpora / f"sentence_polarity/rt-polarity.{label[:3]}") for label in _LABELS}
    return _two_sources(films, _product_sentences(corpora), rng)


def gadgets(corpora: Path, rng: random.Random) -> dict[str, Rows]:
    films = {}
    for label in _LABELS:
        files = sorted(corpora.glob(f"movie_reviews/{label[:3]}/*.txt"))
        films[label] = [" ".join(" ".join(_lines(file)).split()[-30:]) for file in files]
    return _two_sources(_pros_and_cons(corpora), films, rng)


def channels(corpora: Path, rng: random.Random) -> dict[str, Rows]:
    return _two_sources(_tweets(corpora), _pros_and_cons(corpora), rng)


def crossed(corpora: Path, rng: random.Random) -> dict[str, Rows]:
    return _two_sources(_product_sentences(corpora), _tweets(corpora), rng)


def opinions(corpora: Path, rng: random.Random) -> dict[str, Rows]:
    files = {"opinion": "quote.tok.gt9.5000", "plot summary": "plot.tok.gt9.5000"}
    return _as_they_are({label: _lines(corpora / "subjectivity" / name) for label, name in files.items()}, rng)


def pros(corpora: Path, rng: random.Random) -> dict[str, Rows]:
    pools = _pros_and_cons(corpora)
    return _as_they_are({"advantages": pools["positive"], "drawbacks": pools["negative"]}, rng)


def genres(corpora: Path, rng: random.Random) -> dict[str, Rows]:
    pools = {}
    for label, sections in (("fiction", "klnp"), ("nonfiction", "ahj")):
        lines = _lines(*sorted(corpora.glob(f"brown/c[{sections}][0-9][0-9]")))
        texts = [re.sub(r"/[^/\s]+(?=\s|$)", "", line).strip() for line in lines]  # each word ends in its tag
        pools[label] = rng.sample([text for text in texts if 8 <= len(text.split()) <= 30], 950)
    return _as_they_are(pools, rng)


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
    for case in (newswire, questions, genres, pros, crossed, sources, gadgets, channels, opinions):
        for part, rows in case(Path(sys.argv[1]), random.Random(0)).items():
            random.Random(0).shuffle(rows)
            with Path(sys.argv[2], f"{case.__name__}_{part}.csv").open("w", encoding="utf-8", newline="") as file:
                csv.writer(file).writerows([("text", "label"), *rows])
