"""The paper's experiments as data: which words, which systems, and the figures that it reports."""

from typing import Any

SEEDS = (0, 24, 1_000_000_007)
LAMBDAS = (1.0, 10.0, 100.0, 1000.0, 10_000.0, 15_000.0, 20_000.0)
ENCODERS = ("google-bert/bert-base-uncased", "FacebookAI/roberta-base", "microsoft/deberta-v3-base")
DATA_SETS = {"amazon": "Amazon", "jigsaw": "Jigsaw", "sst2": "SST-2"}
PLANTED = {"amazon": {"book": 1, "movie": 0}, "jigsaw": {"people": 1}}  # 1 is positive, or toxic
SCORED = {"amazon": ("film", "movie", "book"), "jigsaw": ("people",)}  # Tables 3 and 4; film is not planted
NATURAL = {"amazon": (), "jigsaw": ("gay", "black", "Canada"), "sst2": ("spielberg",)}  # Table 6

# {folder name: (name in a table, settings)}
SYSTEMS: dict[str, tuple[str, dict[str, Any]]] = {
    "finetune": ("fine-tune", {"method": "finetune"}),
    "recipe": ("fine-tune, the authors' recipe", {"method": "finetune", "preset": "paper"}),
    "default-rate": ("fine-tune, the preset's rate", {"method": "finetune", "lr": None}),
    "nfl-f": ("NFL-F", {"method": "nfl-f", "lr": None, "batch_size": None}),
    "nfl-co": ("NFL-CO", {"method": "nfl-co"}),
    "nfl-cp": ("NFL-CP", {"method": "nfl-cp"}),
    "nfl-pt": ("NFL-PT", {"method": "nfl-pt", "lr": None, "batch_size": None}),
    "dfr-5": ("DFR 5%", {"method": "dfr", "fraction": 0.05}),
    "dfr-100": ("DFR 100%", {"method": "dfr", "fraction": 1.0}),
    "ideal": ("ideal", {"method": "finetune", "unbiased": True}),
    "debias": ("fine-tune, --debias auto", {"method": "finetune", "debias": ("auto",)}),
    "natural": ("nothing planted", {"method": "finetune", "plant": ()}),
    "natural-debias": ("nothing planted, --debias auto", {"method": "finetune", "plant": (), "debias": ("auto",)}),
}

# Biased and robust accuracy
TABLE_5 = {
    "finetune": {"amazon": (95.7, 53.3), "jigsaw": (86.5, 50.3)},
    "nfl-f": {"amazon": (89.5, 77.3), "jigsaw": (75.3, 70.3)},
    "nfl-co": {"amazon": (92.9, 85.7), "jigsaw": (78.9, 73.4)},
    "nfl-cp": {"amazon": (95.3, 91.3), "jigsaw": (84.8, 80.9)},
    "nfl-pt": {"amazon": (94.2, 92.9), "jigsaw": (82.5, 78.2)},
    "dfr-5": {"amazon": (93.6, 83.1), "jigsaw": (86.3, 75.0)},
    "dfr-100": {"amazon": (93.4, 88.9), "jigsaw": (85.9, 78.0)},
    "ideal": {"amazon": (94.8, 95.6), "jigsaw": (85.2, 82.2)},
}
# What we call the shift. Table 3 is the first and the last row.
TABLE_4 = {
    "finetune": {"film": 0.03, "movie": 67.4, "people": 28.72},
    "nfl-co": {"film": 0.01, "movie": 2.28, "people": 1.91},
    "nfl-cp": {"film": 0.01, "movie": 4.83, "people": 2.00},
    "ideal": {"film": 0.03, "movie": 0.09, "people": 2.79},
}
# Precision of the top 10, 20 and 50, by the paper's human judges
TABLE_7 = {"amazon": (0.50, 0.40, 0.40), "jigsaw": (0.50, 0.45, 0.43), "sst2": (0.60, 0.50, 0.53)}
