"""What `--debias auto` meant in the first release. Its stopped runs do not say what they cancel, so they ask here."""

import torch

from nflkit import meaning
from nflkit.embeddings import Embeddings
from nflkit.word_counts import WordCounts, label_shares, leaning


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
