"""The browser of predictions, opened from the disk in a real Chromium."""

import json
import re
import shutil
from collections import Counter
from urllib.parse import urlencode

import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.select import Select

import hf_cot
from benchmarks.chromium import MISSING, open_chromium, wait
from hf_cot.report.browser.page import Source, write_browser
from hf_cot.store.scores import Score
from tests.support import REPOSITORY, cli, read

RELEASED = REPOSITORY / "tests/released/fdb63a0"
AWKWARD = [
    "</script><script>document.title = 'ran'</script>",
    "<!-- <script> <img src=x onerror=\"document.title = 'ran'\"> &amp; {{ 7 * 7 }} ${x}",
    'a\u2028b\u2029c "); \\u0041 \0 d\r\n  e',
    "half \ud83d of a character, and \udc00",
    "שלום עולם 12 + 7 \u202eabc",
    "a" + "😀" * 2000,
    "x" * 200_000,
]


class Browser:
    def __init__(self, driver):
        self.driver = driver

    def open(self, folder, **choices):
        self.driver.get("about:blank")
        self.driver.get(f"{(folder / 'browser.html').as_uri()}#{urlencode(choices)}")
        wait(self.driver)

    def find(self, selector):
        return self.driver.find_element("css selector", selector)

    def choose(self, **choices):
        for name, value in choices.items():
            Select(self.find(f"#{name}")).select_by_value(value)
            wait(self.driver)

    def press(self, *keys):
        ActionChains(self.driver).send_keys(*keys).perform()
        wait(self.driver)

    def texts(self, selector):
        """As JSON, since the driver cannot pass half of a character."""
        script = "return JSON.stringify([...document.querySelectorAll(arguments[0])].map(each => each.textContent))"
        return json.loads(self.driver.execute_script(script, selector))

    def counts(self, name):
        found = (re.fullmatch(r"(.*) \((.*)\)", text) for text in self.texts(f"#{name} option"))
        return {match[1]: int(match[2]) if match[2].isdigit() else match[2] for match in found}

    @property
    def status(self):
        return self.texts("#status")[0]

    @property
    def focused(self):
        return self.driver.switch_to.active_element


@pytest.fixture(scope="module")
def driver():
    if MISSING:
        pytest.skip(MISSING)
    with open_chromium() as driver:
        yield driver


@pytest.fixture
def browser(driver):
    """A script's error fails the test, and so does anything that the page cannot load."""
    yield Browser(driver)
    assert driver.get_log("browser") == []


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Released runs, whose predictions have no ids, with a report. One of them was also evaluated today."""
    folder = shutil.copytree(RELEASED, tmp_path_factory.mktemp("browser") / "released") / "methods"
    for path in folder.parent.rglob("*.json"):
        path.write_bytes(path.read_bytes().replace(b"HERE", bytes(folder.parent)))
    hf_cot.evaluate(folder / "plain", samples=6, max_samples=5)
    hf_cot.evaluate(folder / "plain", hops_at_once=1, max_samples=5)
    (folder / "plain/predictions/mine.jsonl").write_text("not hf_cot's")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("matplotlib.figure.Figure.savefig", lambda *args, **kwargs: None)
        assert cli("report", folder).code == 0
    return folder


def prediction(question, output="e1 e2", **more):
    """Of the chain e1, e2."""
    *steps, answer = output.split() or [None]
    row = {"task": "composition", "question": question, "prompt": question, "output": output, "steps": ["e1"]}
    row |= {"answer": "e2", "predicted_steps": steps, "predicted_answer": answer, "correct": answer == "e2"}
    return row | {"verdicts": {}, "cut_off": False} | more


def written(folder, evaluations, settings=None):
    """The browser of these evaluations, each a label and the predictions of a split `test`."""
    sources = []
    for label, rows in evaluations.items():
        sources.append(Source(label, own := folder / f"evaluation{len(sources)}"))
        (own / "predictions").mkdir(parents=True)
        (own / "predictions/test.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        scores = [Score("n", len(rows), len(rows), split="test").record()]
        (own / "eval_scores.json").write_text(json.dumps({"format_version": 2, "scores": scores}))
        (own / "eval_settings.json").write_text(json.dumps(settings or {"reasoning": "cot", "style": "symbols"}))
    write_browser("<b>A study</b>", sources, folder)
    return folder


def test_the_report_counts_every_output_and_names_those_that_are_gone(runs, tmp_path, no_pictures):
    files = [path for path in runs.rglob("predictions/*.jsonl") if path.stem != "mine"]
    outputs = sum(1 + len(row.get("samples", [])) for path in files for row in read(path))
    assert f"Read all {outputs:,} outputs" in (runs / "report/report.html").read_text()
    assert not [path for path in runs.glob("report/browser*") if path.is_file() and str(runs) in path.read_text()]

    run = shutil.copytree(runs / "latent", tmp_path / "run")
    assert cli("report", run).code == 0
    before = set(run.glob("report/browser/*"))
    (run / "predictions/test_id.jsonl").unlink()
    assert cli("report", run).code == 0
    assert "are gone: test_id of latent, cot, seed 0." in (run / "report/report.html").read_text()
    assert [path.name for path in before & set(run.glob("report/browser/*"))] == ["browser.js"]
    shutil.rmtree(run / "predictions")
    assert cli("report", run).code == 0
    assert not list(run.glob("report/browser*"))


def test_the_verdicts_add_up_to_the_saved_scores(browser, runs):
    browser.driver.get((runs / "report/report.html").as_uri())
    browser.driver.find_element("partial link text", "Read all").click()
    wait(browser.driver)
    [in_parts], [sampled] = runs.glob("plain/evaluations/*at-once"), runs.glob("plain/evaluations/*6samples*")
    folders = {f"{name}, seed 0": runs / name for name in ("coupled", "latent", "plain")}
    folders |= {"plain, seed 0, 1 at once, 5rows": in_parts}
    for label, folder in folders.items():
        scores = read(folder / "eval_results.json")
        browser.choose(first=label, split="test_id")
        n, right, chains = (scores[f"eval_test_id_{name}"] for name in ("n", "accuracy", "chain_accuracy"))
        assert browser.counts("verdict") == {
            "any": n,
            "right answer": round(n * right),
            "right answer, wrong chain": round(n * (right - chains)),
            "wrong answer": round(n * (1 - right)),
            "cut off": scores["eval_test_id_cut_off"],
        }
    [label] = [label for label in browser.texts("#first option") if re.search("6samples.*: the samples", label)]
    browser.choose(first=label)
    assert (
        browser.counts("verdict")["right answer"] == 5 * read(sampled / "eval_results.json")["eval_test_id_pass_at_6"]
    )


def test_a_chain_has_its_first_wrong_step_marked_in_samples_too_and_a_direct_answer_has_none(browser, runs):
    browser.open(runs / "report", first="coupled, seed 0", split="test_ood")
    assert browser.texts(".output")[0].endswith("Step 1 differs from the true one: 3")
    assert browser.texts(".wrong-step")[0] == "9"
    browser.choose(first="latent, seed 0")
    assert browser.texts(".output")
    assert browser.texts(".wrong-step") == []

    [label] = [label for label in browser.texts("#first option") if re.search("6samples.*: the samples", label)]
    browser.choose(first=label, split="test_id")
    browser.driver.execute_script("document.querySelectorAll('article button').forEach(each => each.click())")
    rows = read(next(runs.glob("plain/evaluations/*6samples*/predictions/test_id.jsonl")))
    outputs = [(sample["output"].split(), row["steps"]) for row in rows for sample in row["samples"]]
    assert browser.texts(".output > div.text") == [" ".join(words) for words, _ in outputs]
    assert 0 < len(browser.texts(".wrong-step")) == sum(words[:-1] != true for words, true in outputs)


def test_a_released_run_is_paired_with_an_evaluation_of_today(browser, runs):
    browser.open(runs / "report", first="plain, seed 0", second="plain, seed 0, 1 at once, 5rows", split="test_id")
    files = runs / "plain", next(runs.glob("plain/evaluations/*at-once"))
    first, second = ({row["question"] for row in read(each / "predictions/test_id.jsonl")} for each in files)
    counts = browser.counts("verdict")
    assert first & second
    assert (counts["any"], counts["asked of only one"]) == (len(first | second), len(first ^ second))


def test_two_runs_are_paired_by_question_whatever_their_order(browser, tmp_path, monkeypatch):
    monkeypatch.setattr("hf_cot.report.browser.page.PART_SIZE", 900)

    def rows(numbers, every):
        """All have the same text, so only their ids tell them apart."""
        return [prediction("q", "e1 e9" if n % every else "e1 e2", question_id=f"{n}", prompt=f"{n}") for n in numbers]

    other_graph = [prediction("q", question_id="7", answer="e5", correct=False)]
    written(tmp_path, {"one": rows(range(60), 2), "other": rows(range(69, 9, -1), 3) + other_graph})
    browser.open(tmp_path, first="one", second="other")
    expected = Counter((n % 2 == 0, n % 3 == 0) for n in range(10, 60))
    assert list(browser.counts("verdict").items())[:6] == [
        ("any", 71),
        ("both right", expected[True, True]),
        ("only the first right", expected[True, False]),
        ("only the second right", expected[False, True]),
        ("neither right", expected[False, False]),
        ("asked of only one", 21),
    ]
    browser.choose(verdict="only-second")
    assert browser.texts(".side details .text") == [str(n) for n in range(15, 60, 6) for _ in range(2)]
    assert browser.texts(".output strong")[:2] == ["wrong", "right"]
    browser.choose(verdict="unpaired")
    assert browser.texts(".side .note") == ["It was not asked this question."] * 21


def test_questions_that_are_spelt_otherwise_are_paired_as_compare_pairs_them(browser, tmp_path):
    one = [prediction("What is $1+1$?", task="math", answer="2"), prediction("And 2+2?", task="math", answer="4")]
    other = [prediction("What is 1 + 1", task="math", answer="2.0"), prediction("And 3+3?", task="math", answer="6")]
    browser.open(written(tmp_path, {"one": one, "other": other}), first="one", second="other")
    files = [shutil.copy(tmp_path / f"evaluation{n}/predictions/test.jsonl", tmp_path / f"{n}.jsonl") for n in (0, 1)]
    assert browser.counts("verdict")["both right"] == hf_cot.compare(*files).rows()[0]["n"] == 1


def test_search_and_pages_reach_every_file_by_keyboard_and_survive_a_reload(browser, tmp_path, monkeypatch):
    monkeypatch.setattr("hf_cot.report.browser.page.PART_SIZE", 900)
    rows = [prediction(f"e{n} R(1)", f"e{n % 3} e2") for n in range(100, 160)] + [prediction("e10 r.")]
    browser.open(written(tmp_path, {"one": rows}))
    names = []
    for _ in range(5):
        browser.press(Keys.TAB)
        names.append(browser.focused.accessible_name)
    browser.press(Keys.TAB, "e10", Keys.ENTER)
    assert names == ["Back to the report", "Run", "Second run, beside it", "Split", "Verdict"]
    assert (browser.focused.accessible_name, browser.find("#status").aria_role) == ("Search", "status")
    assert (browser.status, browser.texts("mark")) == ("11 of 61 questions", ["e10"] * 11)
    browser.press(Keys.TAB, Keys.SPACE)
    assert browser.texts(".question > .text") == ["e10 r."]

    browser.open(tmp_path, search="r(1", verdict="wrong-chain")
    browser.find("#previous").send_keys(Keys.TAB, Keys.TAB)
    first_page = browser.texts(".question > .text")
    browser.press(Keys.ENTER, Keys.ENTER)
    assert (browser.focused.text, browser.focused.get_attribute("aria-disabled")) == ("Next", "true")
    browser.driver.refresh()
    wait(browser.driver)
    assert first_page + browser.texts(".question > .text") == [f"e{n} R(1)" for n in range(100, 160) if n % 3 != 1]
    browser.open(tmp_path, search="r.", first="no such run", split="nor split", page="99")
    assert browser.status == "1 of 61 questions"


def test_text_stays_text_and_fits_a_narrow_window(browser, tmp_path):
    rows = [prediction(text, text, task="math", answer=text, steps=[text], prompt=f"{text}?") for text in AWKWARD]
    names = prediction("%3Cb> r1", " São▁Paulo %3Cb>", steps=[AWKWARD[0]])
    written(tmp_path, {AWKWARD[0]: [*rows, names], AWKWARD[3]: rows})
    metrics = {"width": 340, "height": 700, "deviceScaleFactor": 1, "mobile": False}
    browser.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
    browser.open(tmp_path, second="half ? of a character, and ?")
    assert browser.texts("#first option")[0] == AWKWARD[0]
    assert max(map(len, browser.texts(".text"))) < 1000
    assert all(text.encode() for text in browser.texts("article:nth-child(6) .text"))
    browser.driver.execute_script(
        "document.querySelectorAll('.output button, .question > * > button').forEach(each => each.click())"
    )
    assert browser.texts(".question > .text") == [*AWKWARD, "<b> r1"]
    assert browser.texts(".side:nth-child(2) .output > div.text") == [*AWKWARD, "São Paulo · <b>"]
    assert browser.driver.title == "<b>A study</b>: predictions"
    assert browser.texts("b, img, main script") == []
    assert browser.driver.execute_script("return document.documentElement.scrollWidth") <= 340
    browser.driver.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


def test_a_match_deep_in_a_long_trace_or_a_late_sample_is_shown(browser, tmp_path):
    trace = "so " * 3000 + "Wait,\nno. " + "so " * 3000
    samples = [{"output": text, "correct": False, "cut_off": False, "answer": None} for text in [*"abcde", trace]]
    samples[4]["cut_off"] = True
    written(tmp_path, {"one": [prediction("q", task="math", samples=samples)]})
    browser.open(tmp_path, first="one: the samples", search="wait, NO")
    assert browser.texts("mark") == ["Wait,\nno"]
    browser.choose(verdict="cut-off")
    assert [text[:8] for text in browser.texts(".output")] == ["Sample 5", "Sample 6", "Sample 1"]


@pytest.mark.parametrize(
    ("row", "settings"),
    [
        (prediction("q", "e7 e2", task="math"), {"reasoning": "cot", "style": "alpaca"}),
        (prediction("q", "e7 e2", task="of a plug-in"), {"reasoning": "cot", "style": "symbols"}),
        (prediction("q", "e2"), {"step": 3}),
    ],
    ids=["free text", "no task", "maybe direct"],
)
def test_a_chain_that_cannot_be_judged_is_not(browser, tmp_path, row, settings):
    browser.open(written(tmp_path, {"one": [row]}, settings))
    assert browser.counts("verdict")["right answer, wrong chain"] == "not judged"
    assert (browser.texts(".output strong"), browser.texts(".wrong-step")) == (["right answer"], [])


def test_each_row_is_judged_by_its_own_task_and_mode(browser, tmp_path):
    rows = [prediction("q", "e2"), prediction("q", "e2", reasoning="direct"), prediction("q", "a\ne2", task="text")]
    browser.open(written(tmp_path, {"one": rows}))
    assert browser.texts(".output strong") == ["right answer, wrong chain", "right", "right answer"]
    assert browser.texts(".output > p.text") == ["Step 1 is missing"]
    assert browser.counts("verdict")["right answer, wrong chain"] == "1 or more"


def test_a_lost_file_is_named_and_no_count_leaves_it_out(browser, tmp_path, monkeypatch):
    monkeypatch.setattr("hf_cot.report.browser.page.PART_SIZE", 900)
    written(tmp_path, {"one": [prediction(f"e{n}") for n in range(60)]})
    lost = next(path for path in tmp_path.glob("browser/*") if re.fullmatch("[0-9a-f]+", path.stem))
    lost.unlink()
    browser.open(tmp_path, search="e")
    assert browser.status.startswith(f"browser/{lost.name} is missing or damaged.")
    assert browser.texts("article") == []
    assert all(lost.name in entry["message"] for entry in browser.driver.get_log("browser"))
