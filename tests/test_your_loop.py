"""The recipes of docs/your-loop.md run, and their penalties and steps equal ours."""

import shutil

import pytest
import torch
import transformers

from conftest import program_of
from nflkit import nfl
from nflkit.encoder import pack
from nflkit.models.checkpoint import open_model
from nflkit.models.tokenization import tokenize


@pytest.fixture(scope="module")
def page(tiny, tmp_path_factory):
    """The names that the page defines, once it has run."""
    folder = shutil.copytree(tiny["roberta"], tmp_path_factory.mktemp("page") / "model")
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"), pad_token="<pad>")
    tokenizer.save_pretrained(folder)
    names = {}
    torch.manual_seed(0)
    exec(program_of("docs/your-loop.md", str(folder)).replace("out/trainer", str(folder / "out")), names)
    return names


def test_both_penalties_equal_ours(page):
    model = page["new_model"]().eval()
    frozen = page["frozen_copy"](model)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
    model.save_pretrained("moved")
    shutil.copy(f"{page['name']}/tokenizer.json", "moved")
    base = open_model(page["name"])
    moved, initial = open_model("moved").encoder(), base.encoder()

    ours = nfl.parameter_penalty(nfl.constrained_weights(moved), nfl.constrained_weights(initial))
    assert page["cp_penalty"](model, frozen).item() == pytest.approx(ours.item(), rel=1e-5)
    packed = pack(tokenize(base.tokenizer, page["texts"], 64)[0])
    ours = nfl.output_penalty(moved(packed), initial(packed), packed).mean()
    page["keep_last_layer"](model)
    model(**page["batch"])
    theirs = page["co_penalty"](model, frozen, page["batch"])
    assert not page["batch"]["attention_mask"].all()
    assert theirs.item() == pytest.approx(ours.item(), rel=1e-4) and ours > 0.01


@pytest.mark.parametrize("method", ["nfl-cp", "nfl-co"])
def test_in_trainer_a_penalty_holds_back_what_it_measures(page, method):
    def drift(lam):
        torch.manual_seed(0)
        model = page["new_model"]()
        frozen = page["frozen_copy"](model)
        common = page["common"] | {
            "args": transformers.TrainingArguments("out", learning_rate=3e-3, max_steps=15, save_strategy="no")
        }
        if method == "nfl-cp":
            transformers.Trainer(model, callbacks=[page["ConstrainParameters"](model, lam)], **common).train()
            return page["cp_penalty"](model, frozen)
        page["ConstrainOutputs"](model, lam=lam, **common).train()
        model.eval()(**page["batch"])
        return page["co_penalty"](model, frozen, page["batch"])

    assert drift(100.0) < drift(0.0) / 2


def test_the_callbacks_trainer_averages_the_batches_that_it_accumulates(page):
    def gradient_norm(batch_size, accumulated):
        model = transformers.AutoModelForSequenceClassification.from_pretrained(
            page["name"], hidden_dropout_prob=0, attention_probs_dropout_prob=0
        )
        sizes = {"per_device_train_batch_size": batch_size, "gradient_accumulation_steps": accumulated}
        arguments = transformers.TrainingArguments("out", max_steps=1, logging_steps=1, save_strategy="no", **sizes)
        trainer = transformers.Trainer(model, **page["common"] | {"args": arguments})
        trainer.model_accepts_loss_kwargs = page["trainer"].model_accepts_loss_kwargs
        trainer.train()
        return trainer.state.log_history[0]["grad_norm"]

    norms = []
    for sizes in ((2, 1), (1, 2)):
        torch.manual_seed(0)
        norms.append(gradient_norm(*sizes))
    assert norms[0] == pytest.approx(norms[1], rel=1e-3)


def test_nfl_cp_holds_every_matrix_of_gpt_2():
    model = transformers.GPT2Model(transformers.GPT2Config(vocab_size=20, n_embd=8, n_layer=2, n_head=2))
    assert len(nfl.constrained_weights(model)) == 10
