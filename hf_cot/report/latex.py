"""A table as a LaTeX file to `\\input`. It needs booktabs alone, and works in a paper of one column or two.

longtable does not work in two columns, so a table that is too long or too wide for a page is cut into several floats.
"""

import re
from collections.abc import Iterable, Iterator

from hf_cot.core.blocks import Numbers, Table
from hf_cot.report.latex_text import FALLBACK, Glyph, latex_lines

# In letters. A table of the greatest width is shrunk to about two thirds, on a page of 5.5 inches.
_CELL, _HEADING, _GAP, _COLUMN, _PAGE = 48, 20, 2, 56, 132
_MOST_LINES = 36
# LaTeX has room for 52 floats that wait for a page.
_MOST_WAITING = 12

_FLOAT = r"""\begin{%(kind)s}[htbp]
%(fallback)s\providecommand{\resizebox}[3]{#3}%% without graphicx, a wide table is not shrunk
\renewcommand{\_}{\texttt{\symbol{95}}}%% a character that can be searched for, where some fonts have a rule
\centering
\caption{%(caption)s}
\label{tab:%(label)s}\smallskip
\small\setlength{\tabcolsep}{4pt}
\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%%
\begin{tabular}{%(columns)s}
\toprule
%(header)s
\midrule
%(body)s
\bottomrule
\end{tabular}}
\end{%(kind)s}
"""
_DOCUMENT = r"""\documentclass{article}
\usepackage[margin=1in]{geometry}
\usepackage{booktabs,graphicx}
\begin{document}
%s\end{document}
"""

# The lines of each cell.
Row = list[list[Glyph]]
_EMPTY = Glyph("", 0)


def _cell(text: str, is_number: bool) -> list[Glyph]:
    """In the words that the page has. A negative number gets a minus sign."""
    shown = getattr(text, "words", text)
    if "-" in shown and is_number and (isinstance(text, Numbers) or re.fullmatch(r"-[\d.,]+(e[+-]?\d+)?", shown)):
        shown = re.sub(r"(?<![\w.-])-(?=\d)", "−", shown)
    return latex_lines(str(shown), _CELL)


def _column_groups(widths: list[int], labels: int) -> list[list[int]]:
    """Each fits a page, and starts with the columns of names."""
    groups = [list(range(labels))]
    for column in range(labels, len(widths)):
        if sum(widths[at] for at in groups[-1]) + widths[column] > _PAGE:
            groups.append(list(range(labels)))
        groups[-1].append(column)
    return groups


def _lines(row: Row) -> Iterator[str]:
    for at in range(max(map(len, row))):
        line = " & ".join((cell[at] if at < len(cell) else _EMPTY).code for cell in row)
        # After the end of a line or a rule, these would be read as its options.
        yield "{}" * line.startswith(("[", "*")) + line + r" \\"


def _pages(rows: Iterable[Row]) -> list[list[str]]:
    """A row stays on one page, unless it is longer than that."""
    pages: list[list[str]] = [[]]
    for lines in (list(_lines(row)) for row in rows):
        for part in (lines[at : at + _MOST_LINES] for at in range(0, len(lines), _MOST_LINES)):
            if len(pages[-1]) + len(part) > _MOST_LINES:
                pages.append([])
            pages[-1] += part
    return pages


def _paragraph(text: str) -> str:
    return "\n".join(line.code for line in latex_lines(text, 100) if line.code)


def latex_table(table: Table, label: str) -> str:
    """`\\ref{tab:LABEL}` gives its number. Its note is in the caption of its first part."""
    header = [latex_lines(str(getattr(name, "words", name)), _HEADING) for name in table.rows[0]]
    rows = [[_cell(text, at >= table.labels) for at, text in enumerate(row)] for row in table.rows[1:]]
    columns = list(zip(header, *rows, strict=True))
    widths = [_GAP + max(line.width for cell in column for line in cell) for column in columns]
    is_text = [at < table.labels or any(cell[1:] for cell in column[1:]) for at, column in enumerate(columns)]
    labels = min(table.labels, len(widths))
    if sum(widths[:labels]) + max(widths[labels:], default=0) > _PAGE:  # so numbers tell the rows apart in each part
        header, rows = [_cell("row", False), *header], [[_cell(str(at), True), *row] for at, row in enumerate(rows, 1)]
        widths, is_text, labels = [_GAP + max(3, len(str(len(rows)))), *widths], [False, *is_text], 1
    groups = _column_groups(widths, labels)
    parts = [(group, page) for group in groups for page in _pages([row[at] for at in group] for row in rows)]
    floats = []
    for number, (group, page) in enumerate(parts, 1):
        title = f"{table.title} (part {number} of {len(parts)})" if parts[1:] else table.title
        texts = {
            "caption": _paragraph(f"{title}. {table.note}" if number == 1 else f"{title}."),
            "header": "\n".join(_lines([header[at] for at in group])),
            "body": "\n".join(page),
        }
        layout = {
            "kind": "table" if sum(widths[at] for at in group) <= _COLUMN else "table*",
            "fallback": f"{FALLBACK}\n" * any(r"\hfcotchar" in text for text in texts.values()),
            "label": label if number == 1 else f"{label}:{number}",
            "columns": "".join("l" if is_text[at] else "r" for at in group),
        }
        floats.append(_FLOAT % (texts | layout) + "\\clearpage\n" * (number % _MOST_WAITING == 0))
    return "".join(floats)


def latex_document(files: list[str]) -> str:
    """One that shows these tables, which are named from its own folder."""
    return _DOCUMENT % "".join(f"\\input{{{file}}}\\clearpage\n" for file in files)
