"""The intervals in the table of results follow from the figures on the pages that it links to."""

import re

import pytest

from docs.result_intervals import CLAIMS, cells
from tests.support import REPOSITORY

FOLDER = REPOSITORY / "docs/results"


@pytest.mark.parametrize(("question", "cell"), cells().items(), ids=range(len(CLAIMS)))
def test_a_row_has_the_interval_of_its_pages_figures(question, cell):
    [row] = [line for line in (FOLDER / "index.md").read_text().splitlines() if line.startswith(f"| {question} |")]
    assert f"| {cell} |" in row, "Run `python docs/result_intervals.py`."
    page = (FOLDER / re.search(r"\]\(([\w-]+\.md)", row)[1]).read_text()
    for figure in (figure for claim in CLAIMS[question] for figure in (claim.first, claim.second)):
        assert all(part in page for part in figure.split(", ")), figure
