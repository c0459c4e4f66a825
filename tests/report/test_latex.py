"""Tables are compiled by a real LaTeX, and their text is read back from the PDF."""

import os
import re
import shutil
import string
import subprocess
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hf_cot.core.blocks import Numbers, Table, Worded, spread
from hf_cot.report import latex_text
from hf_cot.report.latex import latex_table
from tests.report.studies import write_run
from tests.support import cli

pytestmark = pytest.mark.skipif(
    not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="pdflatex or pdftotext is not installed"
)

AS_TYPED = [
    *(
        "[1cm] first",
        "  [x]",
        "* starred",
        "a_b & c # d % e $f$ {g} ~ ^ |",
        r"\input{secret} \end{tabular} \\",
        "^^5cinput",
    ),
    *("a--b---c <<d>> e,,f !` ?`", 'say "hi" <b>', "λ = 0.5 ± 2 × 3 ≤ β → ∞", "Åsa Müller, señor Dvořák, Straße, œuf"),
]
AS_CODES = {
    "東京 😀": r"\u6771\u4eac \U0001f600",
    "a\x00b\x1bc\td\x7f": r"a\x00b\x1bc\td\x7f",
    "\u202ex\ud800": r"\u202ex\ud800",
}


def compiled(folder, name="paper"):
    """The text of its PDF. Nothing may stick out of a page."""
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "-no-shell-escape", f"{name}.tex"]
    done = subprocess.run(
        command, cwd=folder, capture_output=True, env=os.environ | {"TEXMFVAR": str(folder / "fonts")}
    )
    log = done.stdout.decode(errors="replace")
    assert done.returncode == 0, log[-2000:]
    assert not re.search(r"Overfull|Float too large|Missing character", (folder / f"{name}.log").read_text("latin-1"))
    text = subprocess.run(["pdftotext", "-layout", f"{name}.pdf", "-"], cwd=folder, capture_output=True, check=True)
    return unicodedata.normalize("NFKC", text.stdout.decode())


def in_a_paper(folder, table, options="", packages="booktabs,graphicx"):
    (folder / "table.tex").write_text(latex_table(table, "mine"), encoding="utf-8")
    (folder / "secret.tex").write_text("LEAKED")
    body = r"\begin{document}Some text.\input{table}\end{document}"
    (folder / "paper.tex").write_text(rf"\documentclass[{options}]{{article}}\usepackage{{{packages}}}{body}")
    return compiled(folder)


def bare(text):
    return re.sub(r"\s", "", text)


def test_awkward_names_are_printed_as_typed_with_booktabs_alone(tmp_path):
    rows = [["[name]", "*n"], *([name, "1"] for name in (*AS_TYPED, *AS_CODES, "one\n[two]\r\n*three"))]
    rows += [[Worded("e2", "bridge"), spread([-0.5, 0])], ["-1", Numbers("-1e-05 to -0.2", {})]]
    text = in_a_paper(tmp_path, Table("t", r"100% of a_b \par 東", rows, "A\n\nnote #1."), packages="booktabs")
    for name in (*AS_TYPED, *AS_CODES.values(), r"100% of a_b \par \u6771. A note #1.", "bridge −0.250 ± 0.354"):
        assert bare(name) in bare(text)
    assert re.search(r"one +1\n *\[two\]\n *\*three\n", text)
    assert "-1−1e-05to−0.2" in bare(text)
    assert "LEAKED" not in text


def test_every_character_that_has_a_command_compiles_and_no_other_breaks_it(tmp_path):
    every = string.punctuation + "".join(latex_text._KNOWN) + "".join(map(chr, range(0x250)))
    rows = [["text"], *([every[at : at + 6]] for at in range(0, len(every), 6))]
    assert "αβγδ" in bare(in_a_paper(tmp_path, Table("t", string.punctuation + "ąéλ東", rows)))


@given(st.text(), st.integers(10, 60))
def test_any_text_stays_within_its_width_and_has_only_commands_of_ours(text, width):
    ours = set(re.findall(r"\\[A-Za-z]+", "".join(latex_text._KNOWN.values()))) | {r"\hfcotchar"}
    for line in latex_text.latex_lines(text + r"\def}%", width):
        assert line.width <= width
        assert {name for name in re.findall(r"\\[A-Za-z]+", line.code) if len(name) > 2} <= ours
        plain = re.sub(r"\\.", "", line.code)
        assert (plain.count("{"), plain.count("$") % 2) == (plain.count("}"), 0)
        assert not re.search(r"[%&#_\x00-\x1f]", plain)


@pytest.mark.parametrize("options", ["", "twocolumn"])
def test_a_wide_and_long_table_is_cut_and_keeps_every_number_beside_its_name(options, tmp_path):
    rows = [["run", *(f"c{column}" for column in range(24))]]
    rows += [[f"r{row}", *(f"{row}.{column:02}123" for column in range(24))] for row in range(700)]
    text = in_a_paper(tmp_path, Table("t", "Large", rows), options)
    assert "(part 60 of 60)" in text  # more than LaTeX can keep waiting
    found = {cell: name for name, cells in re.findall(r"(r\d+)((?: +\d+\.\d+)+)", text) for cell in cells.split()}
    assert found == {cell: row[0] for row in rows[1:] for cell in row[1:]}


def test_cells_longer_than_a_line_or_a_page_are_broken_and_lose_nothing(tmp_path):
    words = [f"w{at}" for at in range(1500)]
    rows = [["a", "b", "c", "d"], ["x" * 300, "y " * 99, "z" * 60, " ".join(words)]]
    text = in_a_paper(tmp_path, Table("t", "Long", rows, labels=4))
    assert re.findall(r"w\d+", text) == words
    assert text.count("x") == 300 + len("x")  # the paper's own text has one


def test_every_table_of_a_report_compiles(tmp_path, no_pictures, monkeypatch):
    for name, value in (("[50%_a&b]", 0.25), ("*λ", 0.95)):
        write_run(tmp_path / "runs" / name, [{"test_ood": 0}, {"test_ood": value}], learning_rate=value)
    assert cli("report", tmp_path / "runs", "--out", tmp_path / "out").code == 0
    names = {path.stem for path in tmp_path.glob("out/tables/*.csv")}
    assert {path.stem for path in tmp_path.glob("out/tables/*.tex")} == names
    text = bare(compiled(tmp_path / "out", "tables"))
    assert "*λ10.950[50%_a&b]10.250" in text
    inputs = "".join(rf"\input{{tables/{name}}}\clearpage" for name in names)
    preamble = r"\documentclass[twocolumn]{article}\usepackage{booktabs,graphicx,hyperref}"
    (tmp_path / "out/paper.tex").write_text(rf"{preamble}\begin{{document}}{inputs}\end{{document}}")
    assert "Every score at every step" in compiled(tmp_path / "out")
