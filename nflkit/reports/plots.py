"""The paper's Figures 1 and 4: t-SNE before and after training."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from nflkit.errors import UserError, import_extra
from nflkit.files import atomic
from nflkit.neighbors import SPACE
from nflkit.terminal import log
from nflkit.train import printable

# Okabe and Ito's colours, which the colour-blind can tell apart
_COLOURS = ("#D55E00", "#0072B2", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#F0E442")
_MARKERS = "os^vDP"
_ACROSS = 3  # words in a row below a cloud
_ROW = 72  # that row's height, in points
_LEGEND = 20  # classes named
_FORMATS = (".png", ".pdf", ".svg", ".jpg")


class Panel(NamedTuple):
    """Some vocabulary entries and the query words, as one encoder has them."""

    when: str
    entries: np.ndarray  # [entries, D]
    words: np.ndarray  # [Q, D]
    is_neighbor: np.ndarray  # [entries]
    nearest: list[list[str]]  # for each word, the first of its neighbors


def check_target(path: Path) -> None:
    """Fail now what would otherwise fail after the slow part."""
    if path.suffix.lower() not in _FORMATS or path.is_dir():
        raise UserError(f"--plot {path}: give a file name that ends in {', '.join(_FORMATS)}")
    import_extra("matplotlib", "paper")
    import_extra("sklearn", "paper")


@contextmanager
def new_figure(path: Path, panels: int, width: float, height: float) -> Iterator[tuple[Any, Any]]:
    style = {"text.parse_math": False, "font.size": 11, "axes.spines.top": False, "axes.spines.right": False}
    with import_extra("matplotlib", "paper").rc_context(style):  # no mathtext: a $ in a word stays a $
        figure = import_extra("matplotlib.figure", "paper").Figure((panels * width, height), layout="constrained")
        yield figure, figure.subplots(1, panels, squeeze=False)[0]
        with atomic(path) as scratch:
            figure.savefig(scratch, dpi=110)
    log.info(f"wrote {path}")


def neighborhoods(
    path: Path, words: Sequence[str], panels: Sequence[Panel], labels: Sequence[str], polarities: np.ndarray | None
) -> None:
    """`polarities` [entries, C] colours the entries, if there is a classifier."""
    labels = [printable(label) for label in labels]
    rows = (len(words) - 1) // _ACROSS + 1
    with new_figure(path, len(panels), 6, 5 + rows * _ROW / 72) as (figure, axes):
        for ax, panel in zip(axes, panels, strict=True):
            count = len(panel.entries)
            tsne = import_extra("sklearn.manifold", "paper").TSNE(perplexity=min(30, count / 3), random_state=0)
            points, word_points = np.split(tsne.fit_transform(np.concatenate([panel.entries, panel.words])), [count])
            _draw_entries(ax, points, panel, labels, polarities)
            _label_words(ax, words, panel, word_points, points)
            title = "neighbors (blue) among random entries" if polarities is None else f"{panel.when} training"
            ax.set(title=title, xticks=[], yticks=[])
            ax.spines[:].set_visible(False)
        if polarities is not None:
            _add_key(figure, axes, labels, polarities)


def _draw_entries(ax: Any, points: np.ndarray, panel: Panel, labels: list[str], polarities: np.ndarray | None) -> None:
    dots = {"s": 14, "linewidths": 0}
    if polarities is None:
        ax.scatter(*points.T, c=np.where(panel.is_neighbor, _COLOURS[1], "#CCCCCC"), **dots)
    elif len(labels) == 2:
        colours = import_extra("matplotlib.colors", "paper").LinearSegmentedColormap
        scale = colours.from_list("polarity", [_COLOURS[0], "#DDDDDD", _COLOURS[1]])
        ax.scatter(*points.T, c=_shades(polarities[:, 1])[0], cmap=scale, vmin=-1, vmax=1, **dots)
    else:
        for label in np.unique(polarities.argmax(1)):
            look = {"color": _COLOURS[label % len(_COLOURS)], "marker": _MARKERS[label % len(_MARKERS)]}
            ax.scatter(*points[polarities.argmax(1) == label].T, **dots, **look).set_gid(labels[label])


def _add_key(figure: Any, axes: Any, labels: list[str], polarities: np.ndarray) -> None:
    if len(labels) == 2:
        low, median, high = map(_percent, _shades(polarities[:, 1])[1])
        bar = figure.colorbar(axes[0].collections[0], ax=axes, shrink=0.7, ticks=[-1, 0, 1], extend="both")
        bar.set_label(f"an entry's probability of the label {labels[1]}")
        bar.ax.set_yticklabels([low, f"{median}, median", high])
        return
    classes = [dots for dots in axes[0].collections if dots.get_gid()]
    shown = classes[:_LEGEND]
    title = f"polarity, {_LEGEND} of {len(classes)}" if len(classes) > _LEGEND else "polarity"
    figure.legend(shown, [dots.get_gid() for dots in shown], loc="outside right center", title=title)


def _percent(p: float) -> str:
    return "<0.1%" if p < 0.001 else ">99.9%" if p > 0.999 else f"{p:.1%}"


def _shades(p: Any) -> tuple[Any, Any]:
    """Probabilities as colours from -1 to 1, and the probabilities that -1, 0 and 1 stand for.

    A classifier gives most lone entries much the same probability, which a scale from 0 to 1 would draw in one colour.
    So grey is the median entry, and the scale is of log-odds, wide enough for 98% of the entries.
    """
    odds = torch.from_numpy(p).double().logit(1e-6)
    middle = odds.median()
    reach = (odds - middle).abs().quantile(0.98).clamp(min=0.1)
    return ((odds - middle) / reach).numpy(), (middle + reach * torch.tensor([-1, 0, 1])).sigmoid().numpy()


def _label_words(ax: Any, names: Sequence[str], panel: Panel, words: np.ndarray, points: np.ndarray) -> None:
    """Name each word and its nearest entries in rows below the cloud, where none overlap.

    A line leads from each name to its star. With several rows, lines would cross the names, so numbers do that job.
    """
    few = len(words) <= _ACROSS
    across = min(_ACROSS, len(words))
    most = 8 if few else 3
    low, high = points[:, 1].min(), points[:, 1].max()
    ax.set_ylim(low - 0.05 * (high - low), high + 0.05 * (high - low))
    ax.scatter(*words.T, marker="*" if few else "o", s=240, color="black", edgecolors="white", zorder=3)
    units = ("axes fraction", "axes points")
    text = {"ha": "center", "va": "top", "annotation_clip": False}
    line = {"arrowstyle": "-", "linewidth": 0.8} if few else None
    for place, q in enumerate(np.argsort(words[:, 0]) if few else range(len(words))):
        spot = ((place % across + 0.5) / across, -8 - _ROW * (place // across))
        name = printable(names[q])
        below = "\n".join(printable(entry.replace(" ", SPACE)) for entry in panel.nearest[q][:most])
        if not few:
            name = f"{q + 1}. {name}"
            ax.text(*words[q], str(q + 1), color="white", size=9, weight="bold", ha="center", va="center")
        ax.annotate(name, words[q], spot, textcoords=units, weight="bold", size=13, arrowprops=line, **text)
        ax.annotate(below, spot, (0, -17), xycoords=units, textcoords="offset points", size=10, **text)
