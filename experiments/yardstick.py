"""How hard a review corpus is, by a model that is not neural: TF-IDF words and logistic regression."""

from statistics import fmean

from nflkit import data
from nflkit.errors import import_extra
from nflkit.tables.datasets import Dataset
from nflkit.train import measure

_PLANTS = [data.Plant("book", 1), data.Plant("movie", 0)]
_ROWS = 1600


def yardstick(dataset: Dataset) -> tuple[float, float]:
    """After training on planted rows: the accuracy on test rows with neither word, and the robust accuracy."""
    rows = data.sample(data.plant(dataset.train, _PLANTS, 0), _ROWS, 0, "yardstick")
    vectorizer = import_extra("sklearn.feature_extraction.text", "paper").TfidfVectorizer()
    regression = import_extra("sklearn.linear_model", "paper").LogisticRegression(C=10, max_iter=1000)
    regression.fit(vectorizer.fit_transform([e.text for e in rows]), [e.label for e in rows])
    predictions = regression.predict(vectorizer.transform([e.text for e in dataset.test])).tolist()
    book, movie = (data.holds(plant.word, dataset.test) for plant in _PLANTS)
    neither = [e.label == predictions[i] for i, e in enumerate(dataset.test) if not book[i] and not movie[i]]
    in_biased_set = data.passes_filter(dataset.test, _PLANTS, 0)
    metrics = measure(dataset.test, predictions, dataset.labels, {"book": book, "movie": movie}, in_biased_set)
    return fmean(neither), metrics["robust_accuracy"]
