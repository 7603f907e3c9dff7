"""The paper's Figures 1 and 4: t-SNE before and after training."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
import torch.nn.functional as F

from nflkit.errors import UserError, import_extra
from nflkit.files import atomic
from nflkit.terminal import entry, log, printable

if TYPE_CHECKING:
    from nflkit.neighbors import Analysis

# Okabe and Ito's colours, which the colour-blind can tell apart
_COLOURS = ("#D55E00", "#0072B2", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#F0E442")
_MARKERS = "os^vDP"
_BACKGROUND = 600  # random entries drawn beside the neighbors
_ACROSS = 3  # words in a row below a cloud
_ROW = 72  # that row's height, in points
_LEGEND = 20  # classes named
_FORMATS = (".png", ".pdf", ".svg", ".jpg")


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


def neighborhoods(analysis: "Analysis", path: Path) -> None:
    """The words, their neighbors and random entries, as each encoder lays them out."""
    space = analysis.spaces["before"]
    drawn = torch.randperm(space.size, generator=torch.Generator().manual_seed(0))[:_BACKGROUND]
    ids = torch.cat([drawn, *(n.ids[:, :100].flatten() for n in analysis.neighbors.values())]).unique()
    ids = ids[~torch.isin(ids, torch.tensor(space.special))]
    labels = [printable(label) for label in analysis.reference.labels] if analysis.reference else []
    p = analysis.polarities(ids).numpy() if analysis.reference else np.empty(0)
    if len(labels) == 2:
        lean, ticks = _leans(p[:, 1])
        colours = import_extra("matplotlib.colors", "paper").LinearSegmentedColormap
        scale = colours.from_list("polarity", [_COLOURS[0], "#DDDDDD", _COLOURS[1]])

    rows = (len(analysis.words) - 1) // _ACROSS + 1
    with new_figure(path, len(analysis.spaces), 6, 5 + rows * _ROW / 72) as (figure, axes):
        for ax, (when, space) in zip(axes, analysis.spaces.items(), strict=True):
            vectors = torch.cat([space.table[ids].cpu(), F.normalize(space.word_vectors(analysis.tokens))]).numpy()
            tsne = import_extra("sklearn.manifold", "paper").TSNE(perplexity=min(30, len(ids) / 3), random_state=0)
            points, words = np.split(tsne.fit_transform(vectors), [len(ids)])
            if len(labels) == 2:
                dots = ax.scatter(*points.T, c=lean, cmap=scale, vmin=-1, vmax=1, s=14, linewidths=0)
            elif labels:
                for c in np.unique(p.argmax(1)):
                    look = {"color": _COLOURS[c % len(_COLOURS)], "marker": _MARKERS[c % len(_MARKERS)]}
                    dots = ax.scatter(*points[p.argmax(1) == c].T, s=14, linewidths=0, **look)
                    dots.set_gid(labels[c])
            else:
                near = torch.isin(ids, analysis.neighbors[when].ids).numpy()
                ax.scatter(*points.T, c=np.where(near, _COLOURS[1], "#CCCCCC"), s=14, linewidths=0)
            _label_words(ax, analysis, when, words, points)
            ax.set(
                title=f"{when} training" if labels else "neighbors (blue) among random entries", xticks=[], yticks=[]
            )
            ax.spines[:].set_visible(False)
        if len(labels) == 2:
            bar = figure.colorbar(dots, ax=axes, shrink=0.7, ticks=[-1, 0, 1], extend="both")
            bar.set_label(f"an entry's probability of the label {labels[1]}")
            bar.ax.set_yticklabels([_percent(ticks[0]), f"{_percent(ticks[1])}, median", _percent(ticks[2])])
        elif labels:
            classes = [c for c in axes[0].collections if c.get_gid()]
            shown = classes[:_LEGEND]
            title = f"polarity, {_LEGEND} of {len(classes)}" if len(classes) > _LEGEND else "polarity"
            figure.legend(shown, [c.get_gid() for c in shown], loc="outside right center", title=title)


def _percent(p: float) -> str:
    return "<0.1%" if p < 0.001 else ">99.9%" if p > 0.999 else f"{p:.1%}"


def _leans(p: Any) -> tuple[Any, Any]:
    """Probabilities as colours from -1 to 1, and the probabilities that -1, 0 and 1 stand for.

    A classifier gives most lone entries much the same probability, which a scale from 0 to 1 would draw in one colour.
    So grey is the median entry, and the scale is of log-odds, wide enough for 98% of the entries.
    """
    odds = torch.from_numpy(p).double().logit(1e-6)
    middle = odds.median()
    reach = (odds - middle).abs().quantile(0.98).clamp(min=0.1)
    return ((odds - middle) / reach).numpy(), (middle + reach * torch.tensor([-1, 0, 1])).sigmoid().numpy()


def _label_words(ax: Any, analysis: "Analysis", when: str, words: Any, points: Any) -> None:
    """Name each word and its nearest entries in rows below the cloud, where none overlap.

    A line leads from each name to its star. With several rows, lines would cross the names, so numbers do that job.
    """
    few = len(words) <= _ACROSS
    across, most = min(_ACROSS, len(words)), 8 if few else 3
    low, high = points[:, 1].min(), points[:, 1].max()
    ax.set_ylim(low - 0.05 * (high - low), high + 0.05 * (high - low))
    ax.scatter(*words.T, marker="*" if few else "o", s=240, color="black", edgecolors="white", zorder=3)
    units, text = ("axes fraction", "axes points"), {"ha": "center", "va": "top", "annotation_clip": False}
    line = {"arrowstyle": "-", "linewidth": 0.8} if few else None
    for place, q in enumerate(np.argsort(words[:, 0]) if few else range(len(words))):
        spot = ((place % across + 0.5) / across, -8 - _ROW * (place // across))
        name = printable(analysis.words[q])
        below = "\n".join(entry(n["token"]) for n in analysis.report(q, most)[when])
        if not few:
            name = f"{q + 1}. {name}"
            ax.text(*words[q], str(q + 1), color="white", size=9, weight="bold", ha="center", va="center")
        ax.annotate(name, words[q], spot, textcoords=units, weight="bold", size=13, arrowprops=line, **text)
        ax.annotate(below, spot, (0, -17), xycoords=units, textcoords="offset points", size=10, **text)
