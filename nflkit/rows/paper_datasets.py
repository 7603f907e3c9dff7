"""The paper's data sets, downloaded from the Hub and sampled as in sections 3.2 and 6.1."""

from typing import Any

import numpy as np

from nflkit.errors import UserError, import_extra
from nflkit.rows.row import Row
from nflkit.text import clean_text

_PAPER_ROWS = 50_000


def _download(repository: str, filename: str, revision: str | None = None) -> Any:
    """One Parquet file of a Hub data set, opened."""
    parquet = import_extra("pyarrow.parquet", "parquet")
    from huggingface_hub import hf_hub_download

    try:
        path = hf_hub_download(repository, filename, repo_type="dataset", revision=revision)
    except Exception as error:  # the client's errors share no base class
        raise UserError(
            f"cannot download the data set {repository} ({type(error).__name__}): check the network,"
            " or use local files with --data train.csv --test test.csv"
        ) from error
    return parquet.ParquetFile(path)


def _take(files: list[Any], columns: list[str], labels: Any, chosen: Any) -> list[Row]:
    """The chosen rows of the pooled files. Only they become Python objects."""
    wanted = np.zeros(len(labels), dtype=bool)
    wanted[chosen] = True
    texts: list[str] = []
    start = 0
    for batch in (b for file in files for b in file.iter_batches(8192, columns=columns)):
        for row in batch.filter(wanted[start : start + len(batch)]).to_pylist():
            texts.append(clean_text(": ".join(row[c] for c in columns if row[c]), "the data set"))
        start += len(batch)
    return [Row(text, int(label)) for text, label in zip(texts, labels[wanted], strict=True) if text]


def load_paper_data(name: str, seed: int) -> tuple[list[Row], list[Row], list[str]]:
    """The training rows, the test rows and the labels of amazon, jigsaw or sst2."""
    rng = np.random.default_rng(seed)

    def column(files: list[Any], name: str) -> Any:
        return np.concatenate([file.read([name])[name].to_numpy() for file in files])

    def draw(file: Any, columns: list[str], count: int | None) -> list[Row]:
        labels = column([file], "label")
        return _take([file], columns, labels, rng.permutation(len(labels))[:count])

    if name == "jigsaw":  # only 8% is toxic, so both balanced samples come from the pooled shards
        shards = ("train-00000-of-00002", "train-00001-of-00002", "test-00000-of-00001")
        revision = "f2970eb3a55777454c94069077cc8d9b5866312d"
        files = [_download("google/civil_comments", f"data/{shard}.parquet", revision) for shard in shards]
        toxic = column(files, "toxicity") > 0.5
        pools = [rng.permutation(np.flatnonzero(toxic == label)) for label in (False, True)]
        each = min(_PAPER_ROWS, *map(len, pools)) // 2
        train, test = (_take(files, ["text"], toxic, np.r_[*(p[i : i + each] for p in pools)]) for i in (0, each))
        return train, test, ["non-toxic", "toxic"]
    if name == "amazon":
        paths = ("amazon_polarity/train-00000-of-00004.parquet", "amazon_polarity/test-00000-of-00001.parquet")
        train, test = (draw(_download("fancyzhx/amazon_polarity", p), ["title", "content"], _PAPER_ROWS) for p in paths)
    else:  # SST-2's test split has no labels
        paths = ("data/train-00000-of-00001.parquet", "data/validation-00000-of-00001.parquet")
        train, test = (draw(_download("stanfordnlp/sst2", p), ["sentence"], None) for p in paths)
    return train, test, ["negative", "positive"]
