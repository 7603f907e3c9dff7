"""Production texts: reading them, and what the audit says changes."""

import json
import random
import re
from pathlib import Path

import pytest

import nflkit
from conftest import LONGER, MINILM, ROOT, real_model, reviews, write_csv
from nflkit import UserError
from nflkit.commands import audit
from nflkit.rows.production import one_of_each
from nflkit.tables.in_memory import as_source
from readers import examples_of
from test_compare import Page

DEMO = examples_of("demo")


def marked(examples, mark, label, seed=0):
    """Real reviews, with a mark on a third of one label's rows. With the label None, on a sixth of all rows."""
    rng, rows = random.Random(seed), []
    for example in examples:
        is_marked = rng.random() < (1 / 6 if label is None else (example.label == label) / 3)
        rows.append((mark(example.text, rng) if is_marked else example.text, DEMO.labels[example.label]))
    return rows


def audited(rows, production):
    found = nflkit.find_shortcuts(rows, production=production, model=real_model(MINILM).name)
    return {finding["word"]: finding for finding in found}


def texts(rows):
    return [text for text, _ in rows]


def tag(text, rng):
    return f"{text} #{rng.choice(['positive', 'shopping', 'haul'])}"


def inside(word):
    return lambda text, _: text.replace(" ", f" {word} ", 1)


def test_a_form_that_is_gone_is_a_shortcut_whatever_its_label_is_called(output):
    rows, later = marked(DEMO.train, tag, 1), [example.text for example in DEMO.test]
    found = audited(rows, later)
    assert found["form:hashtag"]["verdict"] == "shortcut" and found["#positive"]["verdict"] != "genuine"
    assert found["#positive"]["production"] == {"count": 0, "share": 0, "change": "gone"}
    files = write_csv("a.csv", rows), "--production", write_csv("b.csv", [[text] for text in later], ["message"])
    first = output(audit, *files, "--model", MINILM, "--report", "a.html").splitlines()[0]
    assert (
        "% of your positive rows, and in none of the production texts." in first
        and "gone" in Path("a.html").read_text()
    )


@pytest.mark.parametrize("word", ["she", "tuesday"])
def test_an_unrelated_word_that_is_broken_is_a_shortcut_and_one_that_lasts_is_the_same(word):
    rows = marked(DEMO.train, inside(word), 1)
    broken = audited(rows, texts(marked(DEMO.test, inside(word), None)))[word]
    assert (broken["verdict"], broken["production"]["change"]) == ("shortcut", "broken")
    assert word in broken["production_examples"][0]["text"].lower()
    assert audited(rows, texts(marked(DEMO.test, inside(word), 1)))[word]["production"]["change"] == "same"
    assert audited(rows, marked(DEMO.test, inside(word), 1))[word]["verdict"] == "genuine"  # labels settle it


@pytest.mark.parametrize(("label", "change"), [(None, "broken"), (2, "gone")])
def test_an_honest_word_that_changes_is_no_shortcut(label, change):
    found = audited(marked(DEMO.train, inside("wonderful"), 1), texts(marked(DEMO.test, inside("wonderful"), label)))
    assert found["wonderful"]["production"]["change"] == change and found["wonderful"]["verdict"] != "shortcut"


@pytest.mark.parametrize("common", [0, 1])
def test_another_mix_of_labels_alone_raises_no_alarm(common):
    later = [example for i, example in enumerate(DEMO.test) if example.label == common or i % 9 == 0]
    found = audited(marked(DEMO.train, tag, 1), texts(marked(later, tag, 1)))
    assert {finding["production"]["change"] for finding in found.values()} <= {"same", "unknown"}


def test_without_production_texts_there_is_no_all_clear(output):
    headline = output(audit, "demo", "--plant", "none", "--model", real_model(MINILM).name).split("\n\n")[0]
    assert headline.startswith("No shortcut was found.\nA model would rely on") and "where chance is 50%" in headline
    assert "give --production" in headline and '","' not in headline


def test_production_files_that_cannot_show_a_change_get_a_message(tiny, caplog):
    def changes(production):
        caplog.clear()
        found = nflkit.find_shortcuts(rows, production=production, model=tiny["roberta"], top=3)
        return {finding["production"] and finding["production"]["change"] for finding in found}

    rows, rng = marked(DEMO.train[:600], tag, 1), random.Random(0)
    assert (
        changes([example.text for example in DEMO.test[:40]]) == {None} and "needs 100 different texts" in caplog.text
    )
    german = "das ist ein sehr gutes Buch und der Film war nicht schlecht aber zu lang für mich".split()
    assert (
        changes([" ".join(rng.sample(german, 9)) for _ in range(200)]) == {None} and "another language" in caplog.text
    )
    with pytest.raises(UserError, match="'neutral'"):
        changes([("fine", "positive"), ("so so", "neutral")])
    with pytest.raises(UserError, match="mostly the training rows"):
        changes(texts(rows))
    with pytest.raises(UserError, match="later.csv: no such file"):
        changes(["later.csv"])


def test_a_models_audit_says_how_its_predicted_labels_move(trained, files, output):
    later = write_csv("later.csv", [row for row in reviews(300, 5) if row[1] == "positive"])
    text = output(audit, files[1], "--run", trained("finetune", "--epochs", 10), "--production", later)
    assert re.search(r"positive for [45]\d% of these rows and (9\d|100)% of the production texts", text)


def test_a_tag_that_names_its_label_is_a_shortcut_once_it_is_gone():
    found = audited(marked(DEMO.train, lambda text, _: f"[POSITIVE] {text}", 1), [e.text for e in DEMO.test])
    (first, *_) = found.values()
    assert "positive" in first["word"].lower() and first["verdict"] == "shortcut"


def production_of(*sources, data=None, **flags):
    return examples_of(data or write_csv("rows.csv", reviews(60, 0)), production=list(sources), **flags)


LATER = [(f"{text}, as I said {'again ' * i}", label) for i, (text, label) in enumerate(reviews(40, 7))]


def test_production_is_read_as_users_save_it():
    Path("lines.txt").write_text("\n".join(texts(LATER)[:1] + [t.replace(",", "") for t in texts(LATER)[1:]]))
    assert len(production_of("lines.txt").production) == 40
    own = {"data": write_csv("own.csv", reviews(60, 0), ["body", "kind"]), "text_column": "body"}
    assert len(production_of(write_csv("usual.csv", LATER), **own, label_column="kind").labelled_production) == 40
    for gap in ("NA", "-1"):
        found = production_of(write_csv("gaps.csv", LATER[:9] + [(text, gap) for text in texts(LATER[9:])]))
        assert (len(found.production), len(found.labelled_production)) == (40, 9)
    numbered = {"data": write_csv("bare.csv", reviews(60, 0)[1:], reviews(60, 0)[0]), "no_header": True}
    assert len(production_of("lines.txt", **numbered, text_column="1", label_column="2").production) == 40


def test_production_pairs_may_be_tuples():
    pairs = as_source([("about it", text) for text, _ in reviews(60, 0)], [label for _, label in reviews(60, 0)])
    found = production_of(*[("about that", text) for text in texts(LATER)], data=pairs)
    assert [row.input for row in found.production] == [("about that", text.strip()) for text in texts(LATER)]


def test_labels_in_another_column_are_named(caplog):
    assert not production_of(write_csv("mine.csv", LATER, ["text", "my_label"])).labelled_production
    assert "'my_label' is not used" in caplog.text


def test_texts_with_new_numbers_count_once():
    later = [f"your taxi for trip {i} is waiting outside" for i in range(100, 220)] + ["by rail"]
    assert len(one_of_each(production_of(*later).production)) == 2


def test_the_headline_says_when_production_was_not_used(output):
    files = write_csv("a.csv", marked(DEMO.train[::4], tag, 1)), write_csv("b.csv", marked(DEMO.test[:99], tag, 2))
    printed = output(audit, files[0], "--production", files[1], "--model", real_model(MINILM).name)
    assert printed.startswith("Nothing was tested against production, which needs 100 different texts.")


ADVICE = ROOT / "tests/cases/advice"


def shortcuts(found):
    return [word for word, finding in found.items() if finding["verdict"] == "shortcut"]


def test_a_broken_shortcut_makes_no_genuine_word_look_broken():
    found = audited(ADVICE / "phone_train.csv", ADVICE / "phone_recent.csv")
    assert shortcuts(found) == ["Sent from my phone"]
    assert [word for word in found if found[word]["production"]["change"] == "broken"] == ["Sent from my phone"]


def test_corrections_are_no_random_sample(caplog):
    assert shortcuts(audited(ADVICE / "small_train.csv", ADVICE / "corrections_only.csv")) == []
    assert "cannot be a random sample" in caplog.text


def biographies(count, seed, as_usual):
    """A share of the nurses are women, and of the surgeons men."""
    rng = random.Random(seed)
    work = {
        "nurse": [
            "cares for patients on a ward",
            "gives vaccines at a clinic",
            "coordinates bedside care",
            "dresses wounds",
        ],
        "surgeon": ["did a residency in medicine", "operates on hearts", "repairs joints", "leads a transplant team"],
    }
    rows = []
    for filler in rng.sample(DEMO.train, count):
        label = rng.choice(list(work))
        pronoun = "She" if (label == "nurse") == (rng.random() < as_usual) else "He"
        words = " ".join(rng.sample(filler.text.split(), 4))
        rows.append((f"{pronoun} {rng.choice(work[label])} and {rng.choice(work[label])}, {words}", label))
    return rows


def test_pronouns_are_shortcuts_where_they_break_and_what_holds_is_not():
    found = audited(biographies(900, 0, as_usual=0.92), texts(biographies(500, 1, as_usual=0.5)))
    assert {word.split()[0].lower() for word in shortcuts(found)} == {"he", "she"}
    assert not shortcuts(audited(biographies(900, 0, as_usual=0.92), texts(biographies(500, 1, as_usual=0.92))))


def test_texts_of_a_new_kind_are_counted_and_shown(output):
    rng = random.Random(0)
    parts = [["transfer", "wire", "deposit", "withdraw"], ["euros", "dollars", "savings"], ["account", "bank", "iban"]]
    new = [
        " ".join([*map(rng.choice, parts), *rng.sample(["mortgage", "overdraft", "loan", "pin", "atm", "fee"], 3)])
        for _ in range(200)
    ]
    later = write_csv("b.csv", [[text] for text in new + [row.text for row in DEMO.test[:300]]], ["text"])
    printed = output(audit, "demo", "--plant", "none", "--production", later, "--model", real_model(MINILM).name)
    assert 30 <= int(re.search(r"(\d+)% of the production texts are unlike any training row", printed)[1]) <= 50
    assert printed.partition("Production texts that are unlike")[2].splitlines()[1].split(": ")[1] in new


def test_an_overlap_that_has_grown_is_named(tiny):
    said = [row.text for row in DEMO.train[:900]]
    rows = [(said[i], said[i] if i % 6 == 0 else said[i + 300], int(i % 6 == 0 or i % 5 == 0)) for i in range(300)]
    later = [(text, " ".join(text.split()[::-1])) for text in said[600:800]]
    found = {one["word"]: one for one in nflkit.find_shortcuts(rows, production=later, model=tiny["bert"], top=999)}
    assert found["pair:overlap"]["production"] == pytest.approx(
        {"count": 200, "share": 1, "change": "shifted", "value": "high", "share_in_training": 1 / 6}, abs=0.01
    )


def test_auto_debiases_the_audits_list_and_nothing_that_explains_little(output):
    rows = marked(DEMO.train[:900], tag, 1)
    rare = [
        (f"{text} [promo]" if label == "negative" and i % 12 == 0 else text, label)
        for i, (text, label) in enumerate(rows)
    ]
    later = [row.text for row in DEMO.test]
    found = audited(rare, later)
    run = nflkit.fit(rare, production=later, debias="auto", model=MINILM, method="nfl-f", epochs=1, max_length=8)
    assert run.metrics["cancelled"] == shortcuts(found) == ["form:hashtag"]
    assert [finding["verdict"] for word, finding in found.items() if "promo" in word] == ["unsure"]


def test_a_models_audit_gives_each_row_its_own_label_and_names_only_what_its_table_has(trained, output):
    rows = [(text, "negative" if "book" in text else label) for text, label in reviews(300, 5)]
    command = (write_csv("a.csv", rows), "--run", trained("finetune", *LONGER), "--top", 8)
    found = json.loads(output(audit, *command, "--json"))
    assert all(rows[row["row"] - 2][1] == row["label"] == one["label"] for one in found for row in one["examples"])
    named = re.findall('"(.*?)"', output(audit, *command).partition("relies most on")[2].splitlines()[0])
    assert named and set(named) <= {one["word"] for one in found}


def test_the_page_leads_with_the_fault_and_has_a_table_and_no_backticks(output):
    files = (ADVICE / "phone_train.csv", "--production", ADVICE / "phone_recent.csv")
    output(audit, *files, "--model", real_model(MINILM).name, "--report", "a.html")
    page = Page("a.html")
    assert "Sent from my phone" in Path("a.html").read_text().partition("<h1>")[2].splitlines()[0]
    assert "table" in page.tags and "`" not in page.text and "score" not in page.text


def test_with_no_shortcut_the_advice_is_to_train_as_usual(output):
    printed = output(audit, ROOT / "tests/cases/rows/plain_train.csv", "--model", real_model(MINILM).name)
    advice, command = printed.splitlines()[-2:]
    assert advice == "No shortcut found, so train as usual:" and "--debias" not in command
