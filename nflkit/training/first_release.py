"""What the first release did differently. A run that it began keeps these rules when it is resumed or judged."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import torch

from nflkit.data import Example
from nflkit.models.checkpoint import Pretrained
from nflkit.models.embeddings import Embeddings, embeddings_of
from nflkit.runs.word_counts import WordCounts, label_shares, leaning
from nflkit.settings import Settings, from_json, make_settings
from nflkit.shortcuts import meaning
from nflkit.shortcuts.features import Feature, parse_feature
from nflkit.text import LETTER, word_pattern

# It named a saved state's tensors after its own modules. Later formats use the Hub's names.
_FORMAT_1_MODULES = {
    "words": "embeddings.words",
    "positions": "embeddings.positions",
    "types": "embeddings.token_types",
    "norm": "embeddings.norm",
    "query": "attention.query",
    "key": "attention.key",
    "value": "attention.value",
    "mix": "attention.output",
    "mix_norm": "attention_norm",
    "up": "feed_forward.intermediate",
    "down": "feed_forward.output",
    "down_norm": "feed_forward_norm",
}


def renamed_tensor(key: str, base: Pretrained) -> str:
    kind, name = key.split("/")
    return f"{kind}/{base.stored_name('.'.join(_FORMAT_1_MODULES.get(part, part) for part in name.split('.')))}"


def as_first_meant(settings: Settings, saved: dict[str, Any]) -> Settings:
    """What the same command or call meant in the release that began the saved run."""
    begun = from_json(saved)
    if begun.release != 1 or not settings.defaulted:
        return replace(settings, release=begun.release)
    now = vars(make_settings(settings.method, settings.preset, run=settings.run))
    preset = "practical-1" if settings.preset == "practical" else settings.preset
    then = vars(make_settings(settings.method, preset, run=settings.run, data="reviews"))
    untouched = [name for name in settings.defaulted - {"release", "preset"} if getattr(settings, name) == now[name]]
    # A program may have set a value with dataclasses.replace that has since become the default. That value stays.
    outdated = {name: then[name] for name in untouched if getattr(settings, name) != getattr(begun, name)}
    return replace(settings, release=1, defaulted=settings.defaulted - {"epochs"}, **outdated)  # it added no epochs


def features_of(settings: Settings, spellings: Iterable[str]) -> list[Feature]:
    """The features as a run with these settings reads them. The first release read every spelling as a whole word."""
    return [Feature(s, pattern=word_pattern(s)) if settings.release == 1 else parse_feature(s) for s in spellings]


def plan(settings: Settings, examples: Sequence[Example], base: Pretrained) -> dict[str, str]:
    """Its stopped runs do not say what they cancel. It was always words, and always by a product of experts."""
    auto = settings.debias == ("auto",)
    words = words_to_cancel(_count_words(examples), embeddings_of(base)) if auto else settings.debias
    return dict.fromkeys(words, "expert")


def _count_words(examples: Sequence[Example]) -> WordCounts:
    """For each lower-cased word, the rows under each label that hold it, by the rule of `data.holds`."""
    counts: dict[int, Counter[str]] = defaultdict(Counter)
    written: Counter[str] = Counter()
    for example in examples:
        words = set(re.findall(LETTER + "+", example.text.lower()))
        written.update(words)
        counts[example.label].update(words | {word[:-1] for word in words if word.endswith("s")})
    by_word: dict[str, dict[int, int]] = defaultdict(dict)
    for label in sorted(counts):
        for word, rows in counts[label].items():
            by_word[word][label] = rows
    # "thi" matches every "this": a word must be written as it is in one of twenty of its rows.
    return {word: by_word[word] for word in sorted(written) if 20 * written[word] >= sum(by_word[word].values())}


def words_to_cancel(counts: WordCounts, embeddings: Embeddings) -> list[str]:
    """The words in at least 100 rows that score 4.5 or more at the label that they favour."""
    shares, rows_of = label_shares(counts), {word: sum(count.values()) for word, count in counts.items()}
    words = sorted((word for word in counts if rows_of[word] >= 5), key=lambda word: -rows_of[word])
    words = [word for word in words if embeddings.tokenizer.encode(" " + word, add_special_tokens=False).ids]
    if not words or len(shares) < 2:
        return []
    prior = torch.tensor([shares.get(label, 1e-9) for label in range(max(shares) + 1)], dtype=torch.float64)
    table = torch.tensor([[counts[word].get(label, 0) for label in range(len(prior))] for word in words]).double()
    labels, rows = torch.tensor([leaning(counts[word], shares) for word in words]), table.sum(1)

    stem_of: dict[str, str] = {}
    for word in sorted(words, key=len):
        stem_of[word] = stem_of.get(word[:-1], word) if len(word) > 3 and word.endswith("s") else word
    anchors = [i for i, word in enumerate(words) if stem_of[word] == word][: meaning.ANCHORS]
    place_of = {words[i]: place for place, i in enumerate(anchors)}
    vectors = meaning.embed([stem_of[word] for word in words], embeddings)
    leans, variances = meaning.log_odds(table[anchors], rows[anchors, None], prior)
    model = meaning.MeaningModel(vectors[anchors], leans, variances[range(len(anchors)), labels[anchors]])
    expected = model.of_words(vectors, torch.tensor([place_of.get(stem_of[word], -1) for word in words]))

    each = torch.arange(len(words))
    scores = meaning.surprise(table[each, labels], rows, expected[each, labels], prior[labels])
    best_form: dict[str, int] = {}
    for i in scores.argsort(descending=True, stable=True).tolist():
        best_form.setdefault(stem_of[words[i]], i)
    return [words[i] for i in best_form.values() if scores[i] >= 4.5 and rows[i] >= 100]
