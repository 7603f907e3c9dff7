"""Why a feature has its verdict. reports/audit_sentences.py has a sentence for each reason."""

from enum import Enum, auto
from typing import Literal

Verdict = Literal["shortcut", "unsure", "genuine"]
Change = Literal["gone", "broken", "same", "shifted", "unknown"]


class Reason(Enum):
    # From the training rows alone
    NEAR_NAME = auto()
    HIGH_SCORE = auto()
    NO_DOUBT = auto()
    LOW_SCORE = auto()
    COLUMN_UNSEEN = auto()
    DECIDES_EVERY_ROW = auto()
    PUNCTUATION = auto()
    UNKNOWN_SCRIPT = auto()
    TOPICS = auto()
    TOPICS_WITHOUT_NAMES = auto()
    LIKE_WORDS = auto()
    CARRIES_LABEL = auto()
    EXPLAINS_LITTLE = auto()
    # Of themes
    COVERAGE = auto()
    SOURCE = auto()
    NO_NAMES = auto()
    NO_SEPARATE_KINDS = auto()
    NO_DEEP_COUNTEREXAMPLES = auto()
    MAY_BE_MISLABELLED = auto()
    LESSER_THEME = auto()
    USER_DECIDES = auto()
    # Of columns and pairs
    RECALL_ALONE = auto()
    ROWS_OF_VALUE = auto()
    REVEALED = auto()
    NOT_REVEALED = auto()
    FEW_COUNTEREXAMPLES = auto()
    # From production
    SHARES = auto()
    HOLDS = auto()
    HOLDS_BY_LABELS = auto()
    BROKEN = auto()
    BROKEN_BY_LABELS = auto()
    MAY_CHANGE_ANYWAY = auto()
    LIKE_WORDS_HOLD = auto()
    # From a model
    RELIED_ON = auto()
    NOT_RELIED_ON = auto()
    UNTESTED = auto()
    LABEL_ABSENT = auto()
    UNCORRELATED = auto()
