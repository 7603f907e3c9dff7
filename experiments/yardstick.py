"""How hard a review corpus is, by a model that is not neural: TF-IDF words and logistic regression."""

from statistics import fmean

import data
from errors import import_extra
from metrics import measure
from sources import Dataset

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
    return fmean(neither), measure(dataset.test, predictions, dataset.labels, _PLANTS, [], 0)["robust_accuracy"]
