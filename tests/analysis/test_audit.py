"""`hf-cot audit`, against stock forward passes, scikit-learn and the noise on record."""

import csv
import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score
from transformers import AutoModelForCausalLM, AutoTokenizer

import hf_cot
from hf_cot.analysis.audit.checking import auroc
from hf_cot.analysis.audit.cut import gap_in
from hf_cot.data.card import dataset_card
from hf_cot.data.edits import edited_dataset
from hf_cot.data.folder import describe, read_dataset, write_dataset
from hf_cot.data.noise import add_noise
from hf_cot.data.sameness import NO_QUESTIONS
from hf_cot.plugins.registry import TASKS
from hf_cot.sweeps.grid import read_sweep
from hf_cot.sweeps.runner import run_sweep
from hf_cot.tasks.math.claims import claims_in
from hf_cot.tasks.shared.completions import find_parts
from tests.support import cli, jobs_in_this_process, read, refusal, save_text_model, sum_row, weights

pytestmark = pytest.mark.usefixtures("no_pictures")

SHORT = {"max_steps": 2, "eval_strategy": "no", "max_eval_samples": 2, "max_new_tokens": 2, "warmup_steps": 0}


def by_row(result):
    return result.to_frame().sort_values("row", ignore_index=True)


def log_odds(logits, token):
    return float(torch.cat([logits[:token], logits[token + 1 :]]).max() - logits[token])


def with_train(data, folder, rows):
    train = pa.Table.from_pylist(rows, schema=data.splits["train"].schema)
    write_dataset(replace(data, splits=data.splits | {"train": train}, noise=None), folder)
    return folder


@pytest.fixture(scope="module")
def noisy(trained, tmp_path_factory):
    """The study's graph, with wrong bridges in a third of its chains."""
    folder = tmp_path_factory.mktemp("noisy") / "data"
    write_dataset(add_noise(read_dataset(trained / "data"), 0.3, "steps", 1), folder)
    return folder


@pytest.fixture(scope="module")
def sums(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sums")
    hf_cot.build("arithmetic", out=folder, digits=2, train_rows=30, test_rows=3, noise_ratio=0.4, noise_target="both")
    return folder


@pytest.mark.parametrize("arm", ["cot", "direct"])
def test_a_graphs_wrong_rows_are_found_and_dropped(trained, noisy, tmp_path, arm):
    places = {"cleaned": tmp_path / "cleaned", "control": tmp_path / "control", "out": tmp_path / "out"}
    result = hf_cot.analyze(trained / arm, "audit", dataset=noisy, **places)
    data, frame = read_dataset(noisy), by_row(result)
    rows = data.splits["train"].to_pylist()
    wrong, chains = (np.array([bool(row[name]) for row in rows]) for name in ("clean_answer", "steps"))

    assert frame["row"].tolist() == list(range(len(rows)))
    assert (frame["verdict"] == np.select([wrong, chains], ["suspect", "passed"], "fact")).all()
    assert set(frame["step"][wrong]) == {1}
    assert frame["model_prefers"][wrong].tolist() == [row["clean_steps"][0] for row in rows if row["clean_steps"]]
    scored = result["against_record"]
    assert scored["auroc"]["share"] == roc_auc_score(wrong[chains], frame["suspicion"][chains]) == 1
    assert (scored["auroc"]["n"], scored["precision"]["n"]) == (chains.sum(), wrong.sum())

    cleaned, control = (read_dataset(places[name]).splits for name in ("cleaned", "control"))
    assert cleaned["train"].to_pylist() == [row for row in rows if not row["clean_answer"]]
    assert cleaned["train_sample"]["clean_answer"].null_count == len(cleaned["train_sample"])
    assert all(cleaned[name] == control[name] == data.splits[name] for name in data.splits if "train" not in name)
    left = control["train"].to_pylist()
    assert (len(left), sum(not row["steps"] for row in left)) == (len(cleaned["train"]), (~chains).sum())
    assert sum(bool(row["clean_answer"]) for row in left) > wrong.sum() / 2

    said = f"# `hf-cot audit` then left out {wrong.sum():,} of {len(rows):,} training rows, "
    for name, why in (("cleaned", "which a model found suspect"), ("control", "drawn at random")):
        card = (places[name] / "README.md").read_text()
        assert (said + why in card, "in Python" in card) == (True, False)
    again = edited_dataset(
        cleaned | {"train": cleaned["train"][1:]}, [describe(read_dataset(places["cleaned"]))], NO_QUESTIONS
    )
    assert re.search(f"{said}.*\n# The rows were then edited in Python", dataset_card(again))


def test_each_hop_is_asked_as_a_fact_and_no_truth_is_read(trained, noisy, tmp_path):
    run, data = hf_cot.load_run(trained / "cot"), read_dataset(noisy)
    rows = data.splits["train"].to_pylist()
    frame = hf_cot.analyze(run, "audit", dataset=noisy, out=tmp_path / "with").to_frame()
    for line in frame[::150].itertuples():
        row, found = rows[line.row], []
        names = [row["entities"][0], *row["steps"], row["answer"]]
        for head, relation, tail in zip(names, row["relations"], names[1:], strict=False):
            *ids, written = run.tokenizer.convert_tokens_to_ids([head, relation, tail])
            found.append(log_odds(run.model(torch.tensor([ids])).logits[0, -1].detach(), written))
        assert line.suspicion == pytest.approx(found[0] if found[0] > 5.5 else max(found), abs=1e-3)

    def blind(row):
        entities = [row["entities"][0], *row["steps"], row["answer"]]
        return row | {"clean_steps": None, "clean_answer": None, "entities": entities}

    unrecorded = with_train(data, tmp_path / "blind", list(map(blind, rows)))
    without = hf_cot.analyze(run, "audit", dataset=unrecorded, out=tmp_path / "without")
    assert without["against_record"] is None
    assert without.to_frame().equals(frame)


def test_clean_rows_stay_and_the_report_shows_the_worst(trained, tmp_path):
    outcome = cli("audit", trained / "cot", "--cleaned", tmp_path / "cleaned")
    assert "The most suspect rows" in outcome.out
    assert read_dataset(tmp_path / "cleaned").splits["train"] == read_dataset(trained / "data").splits["train"]
    assert cli("audit", trained / "cot").code == 0  # it replaces the first, table and all
    [table] = (trained / "cot/analyses").glob("*/audit.csv")
    first = next(csv.DictReader(table.open(encoding="utf-8-sig")))
    assert first["rank"] == "1"
    assert cli("report", trained / "cot", "--out", tmp_path / "report").code == 0
    worst = read(table.with_suffix(".json"))["worst"][0]
    assert f">{worst['question']}<" in (tmp_path / "report/report.html").read_text()

    for words, message in [
        (["--cleaned", tmp_path / "cleaned"], "pass --overwrite"),
        (["--cleaned", tmp_path / "report"], "holds other work"),
        (["--dataset", trained / "data", "--control", trained / "data", "--overwrite"], "is the dataset to audit"),
        (["--cleaned", tmp_path / "new", "--control", tmp_path / "new"], "name one folder"),
        (["--style", "words"], "Leave out --style"),
    ]:
        assert message in refusal("audit", trained / "cot", *words)


@pytest.mark.parametrize("style", ["alpaca", "chat"])
def test_a_text_model_reads_results_and_answers(math_folder, tmp_path, monkeypatch, style):
    monkeypatch.setattr("hf_cot.analysis.audit.reader._LOGITS_AT_ONCE", 1)
    folder = save_text_model(tmp_path / "model")
    model, tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    tokenizer.chat_template = (
        "{% for m in messages %}<s>{{ m.role }}\n{{ m.content | trim }}</s>{% endfor %}"
        "{% if add_generation_prompt %}<s>assistant\n{% endif %}"
    )
    tokenizer.save_pretrained(folder)
    frame = by_row(hf_cot.analyze(folder, "audit", dataset=math_folder, style=style, out=tmp_path / "out"))

    for row, line in zip(read_dataset(math_folder).splits["train"].to_pylist(), frame.itertuples(), strict=True):
        prompt, reply = TASKS.get("math").write(row, "cot", style)
        text = f"<s>user\n{prompt}</s><s>assistant\n{reply}" if style == "chat" else prompt + reply
        ids, found = tokenizer(text, add_special_tokens=style != "chat")["input_ids"], []
        logits = model(torch.tensor([ids])).logits[0].detach()
        for before in (text[: text.rindex("=") + 1], text[: text.rindex(":") + 1]):
            start = len(tokenizer(before, add_special_tokens=style != "chat")["input_ids"])
            [token] = ids[start : start + 1]
            assert tokenizer.decode([token]).strip() == row["answer"]
            found.append(log_odds(logits[start - 1], token))
        assert (line.suspicion, line.step) == (pytest.approx(max(found), abs=1e-4), 1 + np.argmax(found))


def test_long_rows_are_not_passed_and_text_stays_text(tmp_path):
    questions = ['=HYPERLINK("a")', "@東京, <b>\nwhy?", "Long?"]
    rows = [{"question": each, "steps": ["-1+2 it is"], "answer": "yes"} for each in [*questions, "Test?"]]
    rows[2]["steps"] = ["word " * 8000]
    for name, some in (("train", rows[:3]), ("test", rows[3:])):
        (tmp_path / f"{name}.jsonl").write_text("\n".join(map(json.dumps, some)))
    data = hf_cot.build("chains", train=tmp_path / "train.jsonl", test=tmp_path / "test.jsonl", out=tmp_path / "data")
    model = save_text_model(tmp_path / "model", max_position_embeddings=200)
    result = hf_cot.analyze(model, "audit", dataset=data, cut=-50, cleaned=tmp_path / "cleaned", out=tmp_path / "out")

    assert by_row(result)["verdict"].tolist() == ["suspect", "suspect", "too long"]
    assert by_row(result)["question"].tolist() == questions
    assert result.to_frame().iloc[-1][["rank", "step", "suspicion"]].isna().all()
    assert "1 rows are too long" in " ".join(each for each in result.analysis.tables(result) if isinstance(each, str))
    assert read_dataset(tmp_path / "cleaned").splits["train"]["question"].to_pylist() == ["Long?"]
    with (tmp_path / "out/audit.csv").open(encoding="utf-8-sig", newline="") as file:
        lines = sorted(csv.DictReader(file), key=lambda line: line["row"])
    assert [line["question"] for line in lines] == [f"'{questions[0]}", f"'{questions[1]}", "Long?"]
    assert (lines[0]["steps"], len(lines[2]["steps"]) < 32_767) == ("'-1+2 it is", True)
    assert float(lines[0]["suspicion"]) == by_row(result)["suspicion"][0]


@pytest.mark.parametrize(
    "flags",
    [
        {"chain_style": "coupled"},
        {"reasoning": "direct", "chain_style": "symbols"},
        {"method": "latent", "latent_input": "soft", "reasoning": "direct", "chain_style": "symbols"},
        {"use_peft": True, "chain_style": "words"},
    ],
    ids=["coupled", "direct", "latent", "lora"],
)
def test_a_run_reads_its_rows_as_it_was_trained(sums, text_model, tmp_path, flags):
    size = {"model_name_or_path": text_model, "learning_rate": 0.1} if "use_peft" in flags else {"n_embd": 8}
    run = hf_cot.train(sums, out=tmp_path, **SHORT | size | flags)
    result, style = hf_cot.analyze(run, "audit"), flags["chain_style"]
    assert result["reads_steps"] == ("reasoning" not in flags)
    runner, fixed = getattr(run.model, "hf_cot_runner", None), run.tokenizer.get_vocab().get("<answer>")
    for row, line in list(zip(run.dataset["train"], by_row(result).itertuples(), strict=True))[::6]:
        prompt, completion = run.chains.task.write(row, run.record.writes, style)
        given, ids = (run.tokenizer(text)["input_ids"] for text in (prompt, prompt + completion))
        written, given = ids[len(given) :], runner.asked(given) if runner else given
        logits = run.model(input_ids=torch.tensor([given + written])).logits[0, len(given) - 1 :].detach()
        odds = [log_odds(*pair) for pair in zip(logits, written, strict=False) if pair[1] != fixed]
        if style == "words":  # it has labels and working, which are not read
            assert min(abs(line.suspicion - value) for value in odds) < 1e-4
        else:
            assert line.suspicion == pytest.approx(max(odds), abs=1e-4)


def test_rows_that_the_final_model_has_by_heart_are_found_by_its_early_weights(tmp_path):
    data = hf_cot.build(
        "arithmetic",
        out=tmp_path / "data",
        digits=3,
        min_digits=3,
        train_rows=300,
        test_rows=1,
        noise_ratio=0.2,
        seed=10,
    )
    flags = SHORT | {"n_embd": 32, "per_device_train_batch_size": 30, "learning_rate": 2e-2, "max_steps": 250}
    run = hf_cot.train(data, out=tmp_path / "run", seed=10, **flags)
    kept = sorted(run.folder.glob("early_weights/*"), key=lambda path: int(path.name.split("-")[1]))
    result, rows = hf_cot.analyze(run, "audit"), run.dataset["train"].to_list()
    assert result["early_steps"] == [20, 40, 80, 160]

    texts = [run.chains.task.write(row, "cot", run.settings["chain_style"]) for row in rows]
    odds = []
    for model in (*map(AutoModelForCausalLM.from_pretrained, kept), run.model):
        ids = torch.tensor(run.tokenizer([prompt + completion for prompt, completion in texts])["input_ids"])
        start = len(run.tokenizer(texts[0][0])["input_ids"])
        logits, written = model(ids).logits[:, start - 1 : -1].detach(), ids[:, start:, None]
        odds.append(logits.scatter(2, written, -torch.inf).amax(2) - logits.gather(2, written)[..., 0])
    wrong, frame = np.array([bool(row["clean_answer"]) for row in rows]), by_row(result)
    tokens, count = torch.stack(odds), len(rows[0]["steps"])  # a token for each step, the marker, and the answer's
    steps = torch.cat([tokens[..., :count], tokens[..., count + 1 :].amax(2, keepdim=True)], 2)
    assert frame["suspicion"].tolist() == pytest.approx(steps.topk(2, 0).values.mean(0).amax(1).tolist(), abs=1e-3)
    assert steps[-1].amax(1)[wrong].median() < 0  # it would write them as they stand
    assert roc_auc_score(wrong, frame["suspicion"]) > 0.98
    assert ((frame["verdict"] == "suspect") == wrong).mean() > 0.95

    # Among twice as many new rows, the trained ones are judged as before, and the new ones by the final weights.
    asked = {row["question"] for row in rows}
    others = hf_cot.build("arithmetic", out=tmp_path / "others", digits=3, min_digits=3, train_rows=200, test_rows=1)
    new = [row for row in others["train"].to_list() if row["question"] not in asked]
    wider, only_new = (
        with_train(read_dataset(Path(data)), tmp_path / name, some)
        for name, some in (("wider", new + rows[:100]), ("new", new))
    )
    of_new = hf_cot.analyze(run, "audit", dataset=only_new)
    assert (of_new["early_steps"], of_new["passes"]) == ([], 0)
    expected = [*by_row(of_new)["suspicion"], *frame["suspicion"][:100]]
    assert by_row(hf_cot.analyze(run, "audit", dataset=wider))["suspicion"].tolist() == pytest.approx(
        expected, abs=1e-3
    )

    later = hf_cot.train(data, out=tmp_path / "later", init_from=run.folder, **SHORT)
    assert "The run started from" in refusal("audit", later.folder)
    (run.folder / "early_weights").rename(tmp_path / "moved")
    for model in (run, later):
        result = hf_cot.analyze(model, "audit", dataset=wider, cut=-50, cleaned=tmp_path / "left", overwrite=True)
        assert by_row(result)["verdict"].tolist() == ["suspect"] * len(new) + ["by heart"] * 100
        assert read_dataset(tmp_path / "left").splits["train"].to_pylist() == rows[:100]
    edited = with_train(read_dataset(Path(data)), tmp_path / "edited", rows[1:])
    for more in ([], ["--dataset", edited]):
        assert "trained on each row about 25 times" in refusal("audit", run.folder, *more)
    (tmp_path / "moved").rename(run.folder / "early_weights")
    hf_cot.train(data, out=run.folder, overwrite=True, **SHORT | {"n_embd": 8})
    assert not (run.folder / "early_weights").exists()


def test_passes_are_over_the_chains_where_facts_have_a_share_of_the_batch(tmp_path):
    """Each step has 4 of the 20 chains, and 6 of the 200 facts."""
    data = hf_cot.build("functions", out=tmp_path / "data", train_rows=20, fact_rows=200, test_rows=2)
    flags = SHORT | {"n_embd": 8, "per_device_train_batch_size": 10, "max_steps": 25}
    run = hf_cot.train(data, out=tmp_path / "run", **flags)
    result = hf_cot.analyze(run, "audit")
    assert (result["passes"], result["early_steps"]) == (pytest.approx(5), [10, 20])

    chains = [row for row in run.dataset["train"].to_list() if row["steps"]]
    without_facts = with_train(read_dataset(Path(data)), tmp_path / "chains", chains)
    assert hf_cot.analyze(run, "audit", dataset=without_facts)["passes"] == pytest.approx(5)

    early = hf_cot.load_run(run.folder / "early_weights/checkpoint-10")
    assert (early.record.id, early.step) == (run.record.id, 10)


def test_early_weights_change_no_others_and_a_longer_run_misses_none(sums, tmp_path):
    flags = SHORT | {"n_embd": 8, "dropout": 0.1, "per_device_train_batch_size": 6, "lr_scheduler_type": "constant"}
    for steps in (10, 20, 21):
        hf_cot.train(sums, out=tmp_path / "kept", **flags | {"max_steps": steps, "save_total_limit": 0})
    hf_cot.train(sums, out=tmp_path / "none", **flags | {"max_steps": 21, "save_strategy": "no"})
    assert not (tmp_path / "none/early_weights").exists()
    for one, other in [
        ("kept", "none"),
        *((f"kept/early_weights/checkpoint-{n}", f"kept/checkpoint-{n}") for n in (10, 20)),
    ]:
        torch.testing.assert_close(weights(tmp_path / one), weights(tmp_path / other), atol=0, rtol=0)


SWEEP = """
data: {entities: 30, relations: 6, out_degree: 5, ood_fraction: 0.2, ratio: 2}
train: {n_embd: 8, max_steps: 2, eval_strategy: "no", max_eval_samples: 2, warmup_steps: 0}
grid: {noise_ratio: [0.3]}
variants:
  noisy: {}
  again: {dataset_name: noisy/cleaned}
analyses: [{audit: {cleaned: cleaned, cut: 0.13}}]
"""


def test_a_sweep_trains_again_on_what_an_audit_leaves(tmp_path, monkeypatch):
    monkeypatch.setattr("hf_cot.sweeps.runner.run_jobs", jobs_in_this_process)
    (file := tmp_path / "sweep.yaml").write_text(SWEEP)

    assert not run_sweep(read_sweep(file), tmp_path / "out")["failed"]
    again, noisy = (hf_cot.load_run(path) for path in sorted(tmp_path.glob("out/runs/*")))
    suspect = read(noisy.folder / "analyses/final/audit.json")["verdicts"]["suspect"]
    assert 0 < suspect == noisy.record.train_rows - again.record.train_rows
    assert again.settings["noise_ratio"] == 0

    (noisy.folder / "cleaned").rename(tmp_path / "moved")
    assert not run_sweep(read_sweep(file), tmp_path / "out")["failed"]
    assert read_dataset(noisy.folder / "cleaned").fingerprint == again.record.dataset["fingerprint"]

    for old, new, message in [
        ("cleaned: cleaned", "cleaned: /all", "a plain name"),
        ("noisy/cleaned", "again/cleaned", "must name an earlier variant"),
        ("noisy/cleaned", "noisy/cleaned, noise_seed: 3", "the noise of its own run"),
    ]:
        file.write_text(SWEEP.replace(old, new))
        with pytest.raises(hf_cot.HfCotError, match=message):
            read_sweep(file)


@given(st.integers(0, 1000), st.floats(0.02, 0.9), st.floats(3, 12))
def test_the_cut_parts_two_crowds_and_leaves_one_whole(seed, ratio, centre):
    rng = np.random.default_rng(seed)
    right, wrong = rng.normal(-4, 1, round(5000 * (1 - ratio))), rng.normal(centre, 0.7, round(5000 * ratio))
    cut = gap_in(np.concatenate([right, wrong]), 5.5)
    assert (right > cut).mean() + (wrong < cut).mean() < 0.02
    for weak in (rng.normal(centre / 3, 1.5, 300), rng.exponential(2, 5000) - 2, rng.normal(2, 2, 12)):
        assert gap_in(weak, 7) is None


def test_the_auroc_is_scikit_learns_and_its_interval_covers_the_truth():
    rng, covered = np.random.default_rng(0), 0
    wrong = np.arange(120) < 40
    assert auroc(tied := rng.integers(4, size=120) + wrong, wrong)["share"] == pytest.approx(roc_auc_score(wrong, tied))
    for _ in range(300):
        found = auroc(rng.normal(size=120) + 1.8124 * wrong, wrong)  # an AUROC of 0.9
        covered += found["low"] < 0.9 < found["high"]
    assert 0.92 < covered / 300 < 0.98
    assert auroc(wrong * 1.0, wrong)["low"] < 0.95


def test_a_solution_claims_its_results_and_new_numbers():
    steps = ["She buys 3 * 4 = $12.50 worth.", "Of 12.50 and 7 she keeps 4 = ...", "So 7 + 3 = 4"]
    claims = claims_in("Ann has 3 bags of 4.", steps)
    assert [[step[start:end] for start, end in sorted(own)] for step, own in zip(steps, claims, strict=True)] == [
        ["12.50"],
        ["7", "..."],
        ["4"],
    ]


@given(st.lists(st.text("ab \n:").filter(str.strip), max_size=4), st.sampled_from([1, -1, 2]))
def test_steps_are_found_in_any_order_and_number(steps, stride):
    class Strided:
        name = "strided"

        def write(self, row, reasoning, style):
            return TASKS.get("math").write(row | {"steps": row["steps"][::stride]}, reasoning, style)

    row = sum_row(1) | {"steps": steps, "answer": "a:"}
    completion = Strided().write(row, "cot", "alpaca")[1]
    found = [(at, completion[start:end]) for at, start, end in find_parts(Strided(), row, "cot", "alpaca", completion)]
    words = map(str.rstrip, steps)  # the space that ends a step is the gap after it
    assert found == [*list(enumerate(words, 1))[::stride], (len(steps) + 1, "a:")]
