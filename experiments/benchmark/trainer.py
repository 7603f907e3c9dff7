"""Fine-tuning as a plain `Trainer` script does it, with the rates, the validation tenth and the flags of train.py."""

import argparse
import csv
import json
import random
from pathlib import Path
from typing import Any

import transformers

parser = argparse.ArgumentParser()
for flag in ("--data", "--test", "--model", "--out", "--epochs", "--device", "--precision"):
    parser.add_argument(flag, required=True)
args = parser.parse_args()

files = []
for name in (args.data, args.test):
    with open(name, encoding="utf-8", newline="") as file:
        files.append(list(csv.DictReader(file)))
labels = sorted({row["label"] for row in files[0]})
tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)
rows, test = (
    [{**tokenizer(row["text"], truncation=True), "label": labels.index(row["label"])} for row in part] for part in files
)
random.Random(0).shuffle(rows)


def accuracy(found: Any) -> dict[str, float]:
    return {"accuracy": float((found.predictions.argmax(1) == found.label_ids).mean())}


trainer = transformers.Trainer(
    transformers.AutoModelForSequenceClassification.from_pretrained(args.model, num_labels=len(labels)),
    transformers.TrainingArguments(
        args.out,
        num_train_epochs=int(args.epochs),
        per_device_train_batch_size=32,
        per_device_eval_batch_size=32,
        learning_rate=3e-5,
        warmup_steps=0.1,
        eval_strategy="epoch",
        save_strategy="epoch",
        load_best_model_at_end=True,
        metric_for_best_model="accuracy",
        use_cpu=args.device == "cpu",
        bf16=args.precision == "bf16",
    ),
    train_dataset=rows[len(rows) // 10 :],
    eval_dataset=rows[: len(rows) // 10],
    processing_class=tokenizer,
    compute_metrics=accuracy,
)
trainer.train()
trainer.save_model()
Path(args.out, "metrics.json").write_text(json.dumps(accuracy(trainer.predict(test))))
