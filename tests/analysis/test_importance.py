import json
import re
import shutil
import string
from fractions import Fraction
from html.parser import HTMLParser
from itertools import accumulate, product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerFast

import hf_cot
from hf_cot.analysis.importance.effects import Tally, importances
from hf_cot.analysis.importance.steps import prefixes, task_steps
from hf_cot.core.files import write_json_lines
from hf_cot.core.sentences import sentences
from hf_cot.generation.generator import Continuation
from hf_cot.generation.local import LocalGenerator
from hf_cot.store.runs import RunRecord
from hf_cot.store.saved_analyses import saved_result
from hf_cot.store.study import open_study
from hf_cot.sweeps.follow_ups import read_analyses
from tests.generation.conftest import serve  # noqa: F401
from tests.generation.servers import Vllm
from tests.generation.test_kept import kept, stopped, written  # noqa: F401
from tests.models.test_chat import TEMPLATES, chat_tokenizer
from tests.support import cli, read, refusal, save_text_model, sum_row

pytestmark = pytest.mark.usefixtures("no_pictures")
GRAPH = {"entities": 8, "relations": 4, "out_degree": 3, "ood_fraction": 0.2, "ratio": 1, "hops": [3]}
FEW = {"train_rows": 60, "test_rows": 2}
QUESTION = sum_row(24)["question"]


@pytest.fixture
def traces(tmp_path):
    def write(*rows):
        write_json_lines(tmp_path / "traces.jsonl", rows)
        return tmp_path / "traces.jsonl"

    return write


@pytest.fixture
def scripted(monkeypatch):
    """The model writes what a function gives for the text of its prompt, and is cut off where that ends in `…`."""

    def follow(script):
        asked = []

        def write(self, prompts, temperature, receive):
            asked.extend(prompts.values())
            texts = {row: script(self.tokenizer.decode(prompt.ids)) for row, prompt in prompts.items()}
            receive({row: Continuation([], text.endswith("…"), None, text) for row, text in texts.items()})

        monkeypatch.setattr(LocalGenerator, "write", write)
        return asked

    return follow


def test_the_published_accuracies_give_the_published_scores(real_data):
    compared = 0
    for row in read(real_data / "r1_traces/llama-8b.jsonl"):
        shares = (Fraction(chunk["accuracy"]).limit_denominator(100) for chunk in row["chunks"])
        found = importances([Tally(share.numerator, share.denominator) for share in shares])
        published = [chunk["resampling_importance_accuracy"] for chunk in row["chunks"][:-1]]  # none follows the last
        assert [step["importance"] for step in found] == pytest.approx(published, abs=1e-12)
        compared += len(found)
    assert compared == 2909


@pytest.mark.parametrize(("n", "least"), [(8, 0.90), (32, 0.92)])
def test_the_interval_covers_the_true_difference(n, least):
    found = [importances([Tally(before, n), Tally(after, n)])[0] for before, after in product(range(n + 1), repeat=2)]
    value, low, high = (np.reshape([each[key] for each in found], (n + 1, -1)) for key in ("importance", "low", "high"))
    assert ((low >= -1) & (low <= value) & (value <= high) & (high <= 1)).all()
    chances = {p: binom.pmf(range(n + 1), n, p) for p in np.linspace(0, 1, 41)}
    covered = [chances[p] @ ((low <= q - p) & (q - p <= high)) @ chances[q] for p, q in product(chances, repeat=2)]
    assert min(covered) > least
    assert 0.95 < np.mean(covered) < 0.97


@given(st.lists(st.lists(st.sampled_from("rwc"), min_size=6, max_size=6), min_size=2, max_size=2))
def test_an_interval_holds_that_of_every_way_in_which_cut_off_continuations_could_end(places):
    before, after = tallies = [Tally(each.count("r"), 6, each.count("c")) for each in places]
    [found] = importances(tallies)
    for one, other in product(range(before.cut_off + 1), range(after.cut_off + 1)):
        [ended] = importances([Tally(before.right + one, 6), Tally(after.right + other, 6)])
        assert found["low"] <= ended["low"] < ended["high"] <= found["high"]


def test_a_planted_step_falls_by_what_the_stock_models_own_probabilities_say(trained, traces, tmp_path):
    run, stock = hf_cot.load_run(trained / "cot"), AutoModelForCausalLM.from_pretrained(trained / "cot")
    rows, others = run.dataset["test_id"].select(range(4)), run.dataset["test_ood"]["steps"]
    bridges = [next(step for [step] in others if [step] != row["steps"]) for row in rows]
    planted = [
        {"question": row["question"], "output": f"{bridge} {row['answer']}", "answer": row["answer"]}
        for row, bridge in zip(rows, bridges, strict=True)
    ]
    options = {"samples": 200, "temperature": 2, "batch_size": 400, "out": tmp_path / "out"}
    found = hf_cot.analyze(run, "importance", traces=traces(*planted), **options)
    frame = found.to_frame()
    assert list(frame) == ["trace", "step", "text", "importance", "low", "high"]
    assert frame[["trace", "step", "text"]].to_numpy().tolist() == [[at, 1, each] for at, each in enumerate(bridges)]

    @torch.no_grad()
    def chance(ids, answer, left):
        """That the last word before the end token is the answer, over all likely ways to go on."""
        after = (stock(torch.tensor([ids])).logits[0, -1] / 2).softmax(-1).tolist()
        end, likely = run.tokenizer.eos_token_id, [token for token, p in enumerate(after) if p > 0.02]
        further = sum(after[each] * chance([*ids, each], answer, left - 1) for each in likely if left and each != end)
        return after[end] * (ids[-1] == answer) + further

    for row, bridge, trace in zip(rows, bridges, found["traces"], strict=True):
        answer = run.tokenizer.convert_tokens_to_ids(row["answer"])
        true = [chance(run.tokenizer.encode(row["question"] + more), answer, 2) for more in ("", f" {bridge}")]
        assert [place["share"] for place in trace["accuracy"]] == pytest.approx(true, abs=0.12)
    assert (frame["high"] < -0.2).sum() >= 3
    assert "writes no chain" in refusal("importance", trained / "direct")
    unknown = traces(planted[0] | {"output": "Paris e1"})
    assert "line 1 has the word 'Paris'" in refusal("importance", trained / "cot", "--traces", unknown)


def test_a_sweeps_key_finds_a_result_until_its_file_changes(trained, traces, tmp_path):
    run = hf_cot.load_run(shutil.copytree(trained, tmp_path / "runs") / "cot")
    own = hf_cot.analyze(run, "importance", examples=2, samples=2, split="test_id")
    assert [(trace["split"], trace["correct"]) for trace in own["traces"]] == [("test_id", True)] * 2
    first, second = read(run.folder / "predictions/test_ood.jsonl")[:2]
    [(name, settings)] = read_analyses([{"importance": {"traces": str(traces(first)), "samples": "2"}}])
    found = hf_cot.analyze(run, name, **settings)
    assert found.to_frame()["text"].tolist() == first["predicted_steps"]
    assert saved_result(RunRecord.open(run.folder), found.analysis, settings)
    traces(second)
    assert not saved_result(RunRecord.open(run.folder), found.analysis, settings)
    saved = open_study(run.folder).analyses[name]
    assert [row[1] for row in next(iter(found.analysis.summary(saved))).rows] == ["split", "test_id", "the file"]


@pytest.mark.parametrize(
    ("task", "style", "settings"),
    [
        ("composition", "restated", GRAPH),
        ("composition", "coupled", GRAPH),
        ("state", "symbols", {"length": 9, "min_length": 7, **FEW}),
        ("arithmetic", "symbols", {"digits": 2, "min_digits": 2, **FEW}),
        ("arithmetic", "words", {"digits": 2, "min_digits": 2, **FEW}),
    ],
)
def test_a_tasks_own_step_ends_where_a_change_to_the_next_could_first_show(task, style, settings):
    data = hf_cot.build(task, style=style, **settings).chains
    row = data.splits["test_id"].to_pylist()[0]
    text = data.task.write(row, "cot", style)[1]
    steps = task_steps(data, style, row, text)
    assert [step.text for step in steps] == row["steps"]
    for at, step in enumerate(steps):
        changed = data.task.write(row | {"steps": [*row["steps"][:at], "99", *row["steps"][at + 1 :]]}, "cot", style)[1]
        assert changed.endswith(f"99{text[step.end :]}")


def test_each_start_of_a_trace_has_the_tokens_that_the_whole_has():
    tokenizer = AutoTokenizer.from_pretrained("openai-community/gpt2")
    prompt, text = "Solve it.\n", "Dr. Osei has 17.5 é.\n\nSo \\(x = 2\\).  Wait!\n\n\n**Done**"
    whole, found = tokenizer.encode(prompt + text), prefixes(tokenizer, prompt, text, ends(text))
    assert len(found) == 4
    for end, prefix in zip(ends(text), found, strict=True):
        ids = tokenizer.encode(prompt) + prefix.ids
        assert ids == tokenizer.encode(prompt + prefix.text) == whole[: len(ids)]
        assert prefix.text.split() == text[:end].split()


def ends(text):
    return list(accumulate(map(len, sentences(text))))


def test_an_answer_in_an_open_thought_is_none_and_a_cut_off_widens_the_interval(text_model, traces, scripted, tmp_path):
    def script(text):
        if "Hmm" in text:
            return " \\boxed{49}, or…"
        return " Yes.</think>\\boxed{49}" if "25" in text.partition("<think>")[2] else " So \\boxed{49}."

    prompt, trace = f"Solve: {QUESTION}\n<think>\n", "She has 24. She gets 25. Hmm."
    row = {"problem": QUESTION, "prompt": prompt, "solution": prompt + trace, "gold": "24 + 25 = 49\n#### 49"}
    asked, columns = scripted(script), ("--output-column", "solution", "--answer-column", "gold")
    file = traces(row | {"gold": "N/A"}, row)
    outcome = cli("importance", text_model, "--traces", file, *columns, "--out", tmp_path / "out", "--json")
    [found] = json.loads(outcome.out)["traces"]
    assert "The cost: 128 continuations, for 3 steps in 1 traces." in outcome.err
    assert [each.text for each in asked[::32]] == [prompt + trace[:end] for end in (0, 11, 24, 29)]
    assert len({each.seed for each in asked}) == 128
    assert (found["trace"], found["correct"], found["max_new_tokens"]) == (1, False, 32_768)
    assert [(each["share"], each["cut_off"]) for each in found["accuracy"]] == [(0, 0), (0, 0), (1, 0), (0, 32)]
    _, rise, fall = found["steps"]
    assert (rise["text"], rise["importance"], fall["importance"]) == (" She gets 25.", 1, -1)
    assert rise["low"] > 0.8
    assert fall["high"] > 0


@pytest.mark.parametrize("opener", ["", "<think>\n"])
@pytest.mark.parametrize("family", ["qwen3", "qwen3_thinking_2507"])
def test_a_thought_is_opened_once_whether_the_template_or_the_trace_does_it(family, opener, traces, scripted, tmp_path):
    end = "<|im_end|>"
    tokenizer = chat_tokenizer((TEMPLATES / f"{family}.jinja").read_text(), end)
    tokenizer.save_pretrained(model := save_text_model(tmp_path / "model"))
    asked = scripted(lambda text: "" if "</think>" in text else "</think>\n\nThe answer is: 49")
    row = {"question": QUESTION, "output": f"{opener}It is 48.\n</think>\n\nThe answer is: 48{end}", "answer": 49}
    [found] = hf_cot.analyze(model, "importance", traces=traces(row), samples=1, out=tmp_path / "out")["traces"]
    assert asked[-1].text.endswith("assistant\n<think>\nIt is 48.\n</think>\n\nThe answer is: 48")
    assert tokenizer.decode(asked[-1].ids) == asked[-1].text
    assert [each["share"] for each in found["accuracy"]][-3:] == [1, 0, 0]


def test_a_tokenizer_that_drops_a_first_space_does_not_join_two_numbers(traces, scripted, tmp_path):
    pieces = Tokenizer(models.BPE({each: at for at, each in enumerate(["<s>", "</s>", "▁", *string.printable])}, []))
    pieces.pre_tokenizer, pieces.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    model = save_text_model(tmp_path / "model")
    PreTrainedTokenizerFast(tokenizer_object=pieces, eos_token="</s>").save_pretrained(model)
    scripted(lambda text: "49 is the sum")
    file = traces({"question": QUESTION, "output": "She gets 25.", "answer": 49})
    [found] = hf_cot.analyze(model, "importance", traces=file, samples=1, out=tmp_path / "out")["traces"]
    assert [each["share"] for each in found["accuracy"]] == [1, 1]


def test_a_stopped_command_writes_only_the_rest(text_model, traces, tmp_path, written, monkeypatch):  # noqa: F811
    file = traces(*({"question": QUESTION, "output": f"It is {n}. So it is.", "answer": 49} for n in (48, 49)))

    def analyze(out):
        options = {"samples": 2, "max_new_tokens": 3, "batch_size": 2}
        return hf_cot.analyze(text_model, "importance", traces=file, out=tmp_path / out, **options)

    stopped(monkeypatch, 4, lambda: analyze("out"))
    before = len(kept(tmp_path))
    written.clear()
    resumed = analyze("out")
    assert (before, len(written), kept(tmp_path)) == (8, 2, [])  # the traces share their prompt's two samples
    assert "step by step. It is 49." in written[0].text
    assert resumed == analyze("unbroken")


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def test_a_server_needs_no_weights_and_the_report_shows_the_trace_as_text(serve, traces, tmp_path):  # noqa: F811
    class Follower(Vllm):
        def writes(self, ids, script=None):
            text = f"\nThe answer is: {48 if '=48' in self.tokenizer.decode(ids) else 49}"
            return [*self.tokenizer.encode(text, add_special_tokens=False), self.tokenizer.eos_token_id]

    (save_text_model(model := tmp_path / "model") / "model.safetensors").unlink()
    server, trace = serve(model, Follower), 'Add "<script>alert(1)</script>" {{ 7 }}.\n=24+25=48 & so on. Done.'
    file = traces({"question": QUESTION, "output": trace, "answer": 49})
    found = hf_cot.analyze(model, "importance", traces=file, samples=8, server=server.url, out=tmp_path / "out")
    assert found.to_frame()["importance"].tolist() == [0, -1, 0]
    assert "".join(found.to_frame()["text"]) == trace
    assert len({asked["seed"] for asked in server.log if asked["temperature"] == 0.6}) == 32
    assert "'=24+25" in (tmp_path / "out/importance.csv").read_text()
    assert len(found.plot(trace=0).axes[0].lines) == 1

    assert cli("report", tmp_path / "out").code == 0
    html = (tmp_path / "out/report/report.html").read_text()
    page = Page(html)
    assert trace in page.text
    assert page.tags & {"script", "polyline"} == {"polyline"}
    assert html.count('class="marked" data-value="-1.00"') == html.count('class="marked"') == 1
    assert server.url not in html
    assert str(tmp_path) not in html
    assert hf_cot.load_results(tmp_path / "out", "importance").query("measure == 'importance'")["value"].sum() == -1

    server.cards[0]["max_model_len"], server.log = 100, []
    long = traces({"question": QUESTION, "output": "So. " * 100, "answer": 49})
    assert "can go on from at most 99" in refusal("importance", model, "--traces", long, "--server", server.url)
    assert not server.log


@pytest.mark.parametrize(
    ("row", "words", "message"),
    [
        ({"output": "So.", "answer": 1}, [], "line 1 has no question and no prompt"),
        ({"question": "Why?", "text": "So.", "answer": 1}, [], "Name the right one with --output-column"),
        ({"question": "Why?", "output": " ", "answer": 1}, [], "No trace has a step"),
        ({"question": "Why?", "output": "So.", "answer": 1}, ["--split", "test"], "has no splits"),
        ({"question": "Why?", "output": "So.", "answer": 1}, ["--samples", 0], "Choose 1 or more"),
    ],
)
def test_what_cannot_be_measured_is_refused(row, words, message, text_model, traces, tmp_path):
    assert message in refusal("importance", text_model, "--traces", traces(row), "--out", tmp_path / "out", *words)
    assert not (tmp_path / "out").exists()


def test_an_untuned_model_is_asked_for_its_answer_as_in_an_evaluation(text_model, scripted, tmp_path):
    def script(text):
        total = sum(map(int, re.findall(r"Question: (.*)", text)[0].split("+")))
        if text.endswith("is:"):
            return f" {total}.\n"
        return "" if "sum" in text else " And so on…" if "Easy." in text else " Easy. I know the sum."

    scripted(script)
    hf_cot.build("arithmetic", out=(data := tmp_path / "data"), style="words", train_rows=12, test_rows=1)
    assert hf_cot.evaluate(text_model, data, out=tmp_path / "scores")["eval_test_id_accuracy"] == 1
    settings = {"dataset": data, "split": ["test_id"], "examples": 1, "samples": 2}
    [found] = hf_cot.analyze(text_model, "importance", out=tmp_path / "out", **settings)["traces"]
    assert (found["prompt"].endswith("step by step."), found["correct"]) == (True, True)
    assert [(each["share"], each["cut_off"]) for each in found["accuracy"]] == [(1, 0), (0, 2), (1, 0), (1, 0)]
