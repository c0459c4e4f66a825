"""The counts of real two-hop questions in Yao et al."""

from collections.abc import Iterator

from hf_cot.core.blocks import Block, Table
from hf_cot.store.study import Study

# E.1, under the names of a dataset's counts.
PAPER_COUNTS = {"rows_read": 82_020, "train_subset": 6_442, "test_subset": 2_320}


def results(study: Study) -> Iterator[Block]:
    rows = [["whose", "questions asked", *(key.replace("_", " ") for key in PAPER_COUNTS)]]
    for data in {run.dataset["fingerprint"]: run.dataset for _, run in study.runs()}.values():
        counts = (f"{data['counts'][key]:,}" for key in PAPER_COUNTS)
        asked = f"{limit:,}" if (limit := data["counts"].get("questions_asked")) else "all"
        rows.append([f"ours ({data['build']['settings']['model']})", asked, *counts])
    rows.append(["the paper's (E.1, Llama 2 7B)", "all", *(f"{count:,}" for count in PAPER_COUNTS.values())])
    yield Table("paper-two-hop", "Two-hop questions", rows, "The paper gives no accuracy.")
