"""What a mean recall is worth: beside always giving one label, and beside naive Bayes on a bag of words."""

from collections.abc import Sequence

from nflkit.features.bayes import Bayes
from nflkit.intervals import mean_recall
from nflkit.rows.row import Row
from nflkit.storage.memory import Memory
from nflkit.storage.metrics import Baselines
from nflkit.text import tokens_of


def by_words(memory: Memory, rows: Sequence[Row], classes: int) -> list[int] | None:
    """Naive Bayes' label for each row, from the words of the rows that a run learnt. None if it has no counts."""
    if memory.sides:
        parts = [(memory.sides[0], [row.first or "" for row in rows]), (memory.sides[1], [row.text for row in rows])]
    elif memory.words:
        parts = [(memory.words, [row.text for row in rows])]
    else:
        return None
    logits = [Bayes(counts, classes, map(tokens_of, texts)).logits() for counts, texts in parts]
    return sum(logits[1:], logits[0]).argmax(1).tolist()


def baselines(rows: Sequence[Row], words_say: Sequence[int] | None) -> Baselines:
    truth = [row.label for row in rows]
    return Baselines(1 / len(set(truth)), None if words_say is None else mean_recall(truth, words_say))
