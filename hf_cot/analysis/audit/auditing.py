"""An audit from start to end: the rows, the model's doubts, the cut, the table, and the datasets."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from hf_cot.analysis.audit import AuditSettings
from hf_cot.analysis.audit.checking import against_record
from hf_cot.analysis.audit.cleaning import at_random, check_places, write_without
from hf_cot.analysis.audit.cut import HIGHEST_CUT, HIGHEST_CUT_OF_TEXT, gap_in
from hf_cot.analysis.audit.doubts import HopByHop, InPlace, over_training, step_doubts
from hf_cot.analysis.audit.passages import Passages
from hf_cot.analysis.audit.ranking import ranked
from hf_cot.analysis.audit.reader import Reader
from hf_cot.analysis.audit.tables import BY_HEART, FACT, PASSED, SUSPECT, UNREAD
from hf_cot.analysis.audit.weights import Exposure, Reading, models, planned_reading
from hf_cot.core.blocks import Record
from hf_cot.core.errors import require
from hf_cot.core.notices import is_first_rank, notify
from hf_cot.data.chains import ChainDataset
from hf_cot.data.derived import check_clean_tests
from hf_cot.data.folder import locate_dataset, read_dataset
from hf_cot.data.other_tests import OWN_PART
from hf_cot.evaluation.run import Run
from hf_cot.models.symbols import check_symbols
from hf_cot.plugins.builds import teachers_of
from hf_cot.plugins.task import COUPLED, check_style
from hf_cot.plugins.task_protocols import judges_steps
from hf_cot.training.early_weights import is_checked_by_facts

_BINS, _SHOWN = 60, 10


def _style(run: Run, given: str | None) -> str:
    own = run.settings["chain_style"]
    if run.saved.run:
        require(given in (None, own), f"The run was trained in the style {own}. Leave out --style.")
        return own
    style = check_style(run.chains.task, given or own)
    require(style != COUPLED, "Only a run has coupled positions, and this model is none. Choose another --style.")
    return style


def _dataset(run: Run) -> tuple[ChainDataset, Path | None]:
    """With any folder that it came from. Another dataset is read whole: `chains` has only what tests need of it."""
    if not run.tests or run.tests.startswith(OWN_PART):
        path = run.record.dataset["source"]["path"]
        return run.chains, path and run.record.folder / path
    folder = locate_dataset(run.tests)[0]
    is_whole = run.chains.fingerprint == run.record.dataset["fingerprint"]
    return run.chains if is_whole else read_dataset(folder), folder


def _histogram(suspicions: np.ndarray) -> Record:
    counts, edges = np.histogram(suspicions, _BINS)
    return {"counts": counts, "edges": edges}


def _write_datasets(data: ChainDataset, verdicts: pd.Series, settings: AuditSettings, seed: int) -> None:
    suspect, judged = (verdicts == SUSPECT).to_numpy(), verdicts.isin([SUSPECT, PASSED]).to_numpy()
    for name, dropped, why in (
        (settings.cleaned, suspect, "which a model found suspect"),
        (settings.control, at_random(int(suspect.sum()), judged, seed), "drawn at random as a control"),
    ):
        if name and dropped.all():
            notify(f"Warning: every row is suspect, so {name} is not written. Raise --cut, or use another model.")
        elif name and is_first_rank():
            write_without(data, dropped, why, Path(name).expanduser(), settings.overwrite)
            notify(f"{name} has the dataset without {dropped.sum():,} of its {len(dropped):,} training rows.")


def audit(run: Run, settings: AuditSettings) -> Record:
    style, (data, source) = _style(run, settings.style), _dataset(run)
    folders = [Path(name).expanduser() for name in (settings.cleaned, settings.control) if name]
    check_places(folders, source, settings.overwrite)
    if folders:
        check_clean_tests(data.splits)
    asked, train = replace(run.chains, run_style=style), data.splits["train"]
    check_symbols(run.tokenizer, asked.task.symbols(train, style), run.saved.typed or run.saved.name)

    facts = ~asked.without_facts(train, np.ones(len(train), bool))
    rows = replace(asked, splits=data.splits)
    by_hop = is_checked_by_facts(rows)
    exposure = Exposure.of(run, rows)
    reading = Reading({}, np.zeros_like(facts)) if by_hop else planned_reading(run, rows, exposure, facts)
    passages = Passages(asked, "direct" if asked.form.cot_share == 0 else run.record.writes, style)
    readings = []
    for model, numbers in models(run, reading, exposure.met):
        reader = Reader(model, run.tokenizer, style, asked.close_thinking, averages=passages.is_wording)
        readings.append(step_doubts((HopByHop if by_hop else InPlace)(passages, reader), train, numbers))
    doubts = over_training(readings)
    require(len(doubts), f"Every row is longer than the model's {reader.limit:,} positions. Use another model.")

    worst = doubts.groupby("row")["suspicion"].max()
    of_chains, of_facts = worst[~facts[worst.index]].to_numpy(), worst[facts[worst.index]].to_numpy()
    highest = HIGHEST_CUT if judges_steps(asked.task) else HIGHEST_CUT_OF_TEXT
    gap = gap_in(of_chains, highest) if settings.cut is None else None
    cut = next(value for value in (settings.cut, gap, highest) if value is not None)
    frame = ranked(doubts, train, facts, reading.by_heart, cut, run.tokenizer)
    _write_datasets(data, frame.sort_values("row")["verdict"], settings, run.settings.get("seed", 0))

    lengths = pc.list_value_length(train["steps"]).to_numpy()
    reads_steps = bool((doubts["step"] <= lengths[doubts["row"]]).any())
    every = asked.form.keep_every if asked.form.name == "skip" and not by_hop else 1
    knows_place = asked.task.exact_steps or not teachers_of(data.build)  # a teacher's other step may be a right one
    shown = frame[frame["verdict"].isin([SUSPECT, PASSED])].head(_SHOWN)
    return {
        "style": style,
        "hop_by_hop": by_hop,
        "reads_steps": reads_steps,
        **({"reads_every": every} if every > 1 else {}),
        "reads_wording": passages.is_wording,
        "passes": exposure.passes_a_step and run.step * exposure.passes_a_step,
        "early_steps": list(reading.early),
        "cut": cut,
        "cut_from": "--cut" if settings.cut is not None else "no gap" if gap is None else "a gap",
        "verdicts": {name: int((frame["verdict"] == name).sum()) for name in (SUSPECT, PASSED, FACT, UNREAD, BY_HEART)},
        "rows_doubted": int((of_chains > 0).sum()),
        "facts_doubted": int((of_facts > 0).sum()),
        "against_record": against_record(frame, train, reads_steps, every, knows_place),
        "histogram": _histogram(of_chains),
        "worst": shown.drop(columns=["steps", "answer"]).to_dict("records"),
        "frame": frame,
    }
