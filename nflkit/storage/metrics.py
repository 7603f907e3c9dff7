"""The types of metrics.json and of `predict.py --evaluate --json`. docs/reference.md says what each key means."""

from typing import Any, Literal

from msgspec import UNSET, Struct, UnsetType

from nflkit.intervals import Interval, Recall, wilson


class Group(Struct, omit_defaults=True):
    """The rows with a feature and a label. With no label, all of the feature's counterexamples."""

    word: str | None  # None: all rows of the label
    label: str | None
    count: int
    accuracy: float
    independent: float | None = None  # how many unrelated rows they are worth, if that is fewer

    @property
    def interval(self) -> Interval:
        return wilson(self.accuracy, self.independent or self.count)


class MissingGroup(Struct):
    word: str
    label: str


class OfClass(Struct, omit_defaults=True):
    precision: float
    recall: float
    f1: float
    count: int
    independent: float | None = None

    @property
    def measured_recall(self) -> Recall:
        return Recall(self.recall, self.independent or self.count)


class AtThreshold(Struct):
    label: str
    threshold: float
    precision: float | None
    recall: float | None


class ForPrecision(Struct):
    """The answer to --threshold LABEL@P. The values are None if no threshold reaches that precision."""

    label: str
    wanted: float
    threshold: float | None = None
    precision: float | None = None
    interval: Interval | None = None
    recall: float | None = None


class Stress(Struct):
    """The accuracy with a feature removed and with it inserted, and the greater fall in mean recall."""

    feature: str
    removed: float | None
    inserted: float | None
    cost: float | None = None


class Check(Struct):
    feature: str
    verdict: Literal["worked", "unknown", "failed"]
    reason: str
    advice: str


class Baselines(Struct):
    """Mean recalls."""

    commonest: float
    words: float | None


class Related(Struct):
    """On the test rows that belong with a learnt row, without being one."""

    count: int
    accuracy: float
    mean_recall: float
    lead: bool  # whether there are no other test rows, so that all metrics are of these


class Production(Struct):
    """Mean recalls on the labelled production rows, each of which is judged by a model that never learnt it."""

    labelled: int
    before: float | None
    after: float | None
    kept: bool
    own_shortcuts: list[str] = []


class SecondStage(Struct):
    intervals: list[Interval]  # before and after
    test_recalls: list[float | None]
    gain: Interval | None = None  # the paired interval of after less before
    judged: int | None = None  # the labelled rows that belong with no row of the first stage
    baselines: Baselines | None = None
    absent_labels: list[str] = []  # that no judged row has
    unchecked_labels: list[str] = []  # that no old row has either
    given_up: list[str] = []
    own_recalls: list[float] = []  # that each of `own_shortcuts` gets alone
    old_rows: int | None = None  # that were there to mix in
    self_taught: int = 0  # the production texts that it learnt with labels of its own


class Metrics(Struct, kw_only=True):
    """A run of an earlier format, or of the reference, has only some of them."""

    accuracy: float | None = None  # None: there were no test rows
    biased_accuracy: float | None = None
    robust_accuracy: float | None = None
    gap: float | None = None
    worst_group_accuracy: float | None = None
    groups: list[Group] = []
    breaking: list[Group] = []
    missing_groups: list[MissingGroup] = []
    macro_f1: float | None = None
    mean_recall: float | None = None
    intervals: dict[str, Interval] = {}
    baselines: Baselines | None = None
    related_rows: int | None = None
    related: Related | None = None
    per_class: dict[str, OfClass] = {}
    confusion: list[list[int]] | None = None
    roc_auc: float | None = None
    calibration_error: float | None = None
    thresholds: list[AtThreshold] = []
    for_precision: ForPrecision | UnsetType = UNSET
    stress: list[Stress] = []
    checks: list[Check] = []

    @property
    def label_groups(self) -> list[Group]:
        classes = self.per_class.items()
        return [Group(None, name, one.count, one.recall, one.independent) for name, one in classes if one.count]


class RunMetrics(Metrics, kw_only=True):
    """With what only a training gives."""

    cancelled: list[str] = []
    production: Production | None = None
    second_stage: SecondStage | UnsetType = UNSET
    history: list[dict[str, Any]] = []
    best_epoch: int | UnsetType = UNSET
    dfr_c: float | UnsetType = UNSET
    jtt_errors: int | UnsetType = UNSET
