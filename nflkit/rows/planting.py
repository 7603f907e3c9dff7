"""--plant, with what the toolkit adds to the reference's: a share, and other spellings of a label."""

import re
from collections.abc import Sequence

from nflkit.data import Plant
from nflkit.errors import UserError
from nflkit.tables.labels import find_label
from nflkit.terminal import listed
from nflkit.text import clean_text


def parse_plants(specs: Sequence[str], labels: Sequence[str]) -> list[Plant]:
    """Read each `WORD=LABEL[:SHARE]`. A label may itself hold a colon."""
    plants: list[Plant] = []
    for spec in specs:
        word, equals, label = (part.strip() for part in clean_text(spec, "--plant").partition("="))
        if not (word and equals and label):
            raise UserError(f"--plant {spec}: write WORD=LABEL, WORD=LABEL:SHARE, or none")
        share = "1"
        if find_label(label, labels) is None and ":" in label:
            label, _, share = label.rpartition(":")
        index = find_label(label, labels)
        if index is None:
            raise UserError(f"--plant {spec}: there is no label {label!r}; the labels are {listed(labels)}")
        if not re.fullmatch(r"\d*\.?\d+", share) or not 0 < float(share) <= 1:
            raise UserError(f"--plant {spec}: the share must be above 0 and at most 1, such as 0.9")
        if any(plant.word.lower() == word.lower() for plant in plants):
            raise UserError(f"--plant names {word!r} twice: give each word one label")
        plants.append(Plant(word, index, float(share)))
    return plants
