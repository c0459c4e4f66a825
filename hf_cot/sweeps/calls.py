"""The calls of the API that a sweep still has to make for a run: training, and what follows it."""

import os
from pathlib import Path
from typing import Any

from hf_cot.analysis.shared.checks import check_with
from hf_cot.core.errors import HfCotError, require
from hf_cot.data.chains import ChainDataset
from hf_cot.data.other_tests import OWN_PART, part_alone
from hf_cot.evaluation.saved_runs import evaluation_folder
from hf_cot.evaluation.settings import EvaluationSettings
from hf_cot.evaluation.windows import check_windows, takes_parts_of
from hf_cot.plugins.analysis import Analysis
from hf_cot.plugins.registry import ANALYSES
from hf_cot.store.layout import EVAL_RESULTS
from hf_cot.store.runs import RECORD, RunRecord
from hf_cot.store.saved_analyses import saved_result
from hf_cot.sweeps.grid import Sweep
from hf_cot.sweeps.processes import Call
from hf_cot.sweeps.transfer import Transfer
from hf_cot.training.config import recorded_settings, resolve
from hf_cot.training.flags import typed_settings
from hf_cot.training.folder import continued, earlier_start, is_done
from hf_cot.training.plan import dataset_for, planned_run
from hf_cot.training.rescoring import needs_rescoring


def _analysed(analysis: Analysis, run: RunRecord, data: ChainDataset) -> list[tuple[dict[str, str], str]]:
    """The keywords and the fingerprint of the run's own rows, or of each part of them that the analysis can take."""
    if not run.parts:
        analysis.check(run)
        return [({}, data.fingerprint)]
    found, refusals = [], []
    for name, part in run.parts.items():
        try:
            check_with(analysis, run, part["task"], part["style"])
        except HfCotError as error:
            refusals.append(error)
        else:
            found.append(({"dataset": OWN_PART + name}, part_alone(data, name).fingerprint))
    if not found:
        raise refusals[0]
    return found


def _follow_ups(sweep: Sweep, run: RunRecord, data: ChainDataset) -> list[tuple[Call, bool]]:
    """Each with whether its result is there. What the run could never give is refused here, before it trains."""
    settings, calls = run.settings, []
    of_run = {"run": str(run.folder.absolute()), "trust_remote_code": settings["trust_remote_code"]}
    for name, given in sweep.analyses:
        analysis = ANALYSES.get(name)
        folders = {key: str(run.folder.absolute() / given[key]) for key in analysis.output_settings if given[key]}
        require(
            not (folders and run.parts),
            f"{name} takes each part of a mixture alone, so it cannot write one dataset. Run it before you mix.",
        )
        outputs = folders | ({"overwrite": True} if folders else {})
        for rows, fingerprint in _analysed(analysis, run, data):
            if analysis.applies_to(run):
                is_saved = saved_result(run, analysis, given, fingerprint) and all(map(os.path.isdir, folders.values()))
                calls.append((("analyze", of_run | {"analysis": name} | rows | given | outputs), bool(is_saved)))
    # A direct run can take only single hops. With none of those, it is refused.
    usable = [hops for hops in sweep.hops_at_once if takes_parts_of(hops, run.writes, run.form)]
    require(
        settings["model_name_or_path"] or not sweep.evaluate.get("shots"),
        "A model from scratch has never read one question after another. Take `shots` out of `evaluate`.",
    )
    evaluations = [sweep.evaluate] if sweep.evaluate else []
    for hops in usable or sweep.hops_at_once:
        check_windows(data.task, run.writes, run.form, hops)
        evaluations.append({"hops_at_once": hops})
    for own in evaluations:
        given = {"max_samples": settings["max_eval_samples"], "max_new_tokens": settings["max_new_tokens"]} | own
        saved = evaluation_folder(run, run.name_of(run.folder), run.dataset["fingerprint"], EvaluationSettings(**given))
        calls.append((("evaluate", of_run | given), (saved / EVAL_RESULTS).exists()))
    return calls


def run_calls(
    sweep: Sweep, flags: dict[str, Any], folder: Path, ranks: int = 1, transfer: Transfer | None = None
) -> list[Call]:
    """Empty if all is done already, with these very settings and rows."""
    given = typed_settings(flags | {"output_dir": str(folder), "hub_token": None}, "train")  # a call is logged
    settings = recorded_settings(resolve(given), world_size=ranks)
    if not ((folder / RECORD).exists() or sweep.analyses or sweep.evaluate or sweep.hops_at_once or transfer):
        return [("train", given)]
    data = dataset_for(settings, folder)
    run = planned_run(settings, folder, data)
    old = earlier_start(run, overwrite=False)
    follow_ups = _follow_ups(sweep, record := continued(run, old), data.chains)
    follow_ups += transfer.calls(record, data.chains) if transfer else ()
    if old and is_done(old, run) and not needs_rescoring(old, data.chains):
        return [call for call, done in follow_ups if not done]
    return [("train", given), *(call for call, _ in follow_ups)]
