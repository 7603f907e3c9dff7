"""Short ways to read a file as the scripts do. Each keyword is one of their flags."""

from nflkit.settings import reading
from nflkit.tables import datasets
from nflkit.tables.examples import read_examples
from nflkit.tables.table import open_table


def table_of(source, **flags):
    return open_table(source, reading(**flags))


def examples_of(data, **flags):
    return datasets.load_examples(reading(data=data, **flags))


def dataset_of(data, test=None, **flags):
    return datasets.load_dataset(reading(data=data, test=test, **flags))


def labelled_rows(source, labels=None, **flags):
    return read_examples(table_of(source, **flags), reading(**flags), labels)[:2]


def plants_of(specs, labels):
    return datasets.parse_plants(reading(plant=specs), labels)
