"""Tables for a paper. They need the booktabs package, and a wide one graphicx too."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from mpc_bench.reports.tables import Cell, Column, Table, one_line

# In letters, with two for each gap: what surely fits one column of a two-column paper, and what is worth both.
_NARROW, _WIDE = 45, 65
_WIDEST = 140  # what is still readable when it shrinks to a page's width
_SHRINK = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
_ESCAPES = {letter: f"\\{letter}" for letter in "&%$#_{}"} | {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "<": r"\textless{}",
    ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}", "±": r"$\pm$", "×": r"$\times$",
    '"': r"\texttt{\char34}",
}  # fmt: skip


def escaped(text: str) -> str:
    return one_line(text).translate(str.maketrans(_ESCAPES))


def to_latex(tables: Sequence[Table]) -> str:
    return "\n".join(line for table in tables for line in _float(table))


def _float(table: Table) -> Iterator[str]:
    width = _width(table)
    kind = "table*" if width > _WIDE else "table"
    remarks = [f"{table.title}.", *table.notes]
    caption = [table.caption] if table.caption else remarks
    if table.caption:
        yield from (f"% {one_line(remark)}" for remark in remarks if remark not in table.caption)
    if any(cell.second for row in table.rows for cell in row):
        caption.append("The best score is bold, and the second underlined.")
    yield rf"\begin{{{kind}}}"
    yield r"\centering"
    yield rf"\caption{{{' '.join(map(escaped, caption))}}}"
    if table.label:
        yield rf"\label{{{table.label}}}"
    yield r"\smallskip"
    body = _stacked(_blocks(table))
    yield from [_SHRINK, *body, "}"] if width > _NARROW else body
    yield rf"\end{{{kind}}}"
    yield ""


def _blocks(table: Table) -> list[Table]:
    """A table that is too wide goes on underneath, with its first column again. A group of columns stays together."""

    def with_columns(kept: Sequence[int]) -> Table:
        sections = [[[row[place] for place in kept] for row in section] for section in table.sections]
        return Table(table.title, [table.columns[place] for place in kept], sections)

    blocks = [[0]]
    for _, run in groupby(range(1, len(table.columns)), lambda place: table.columns[place].group):
        group = list(run)
        if len(blocks[-1]) > 1 and _width(with_columns(blocks[-1] + group)) > _WIDEST:
            blocks.append([0])
        blocks[-1] += group
    return [with_columns(kept) for kept in blocks]


def _stacked(blocks: Sequence[Table]) -> list[str]:
    """In one box, so that all blocks shrink to the same font size."""
    lines = list(_tabular(blocks[0]))
    if len(blocks) == 1:
        return lines
    for block in blocks[1:]:
        lines += [r"\\ \addlinespace", *_tabular(block)]
    return [r"\begin{tabular}{@{}c@{}}", *lines, r"\end{tabular}%"]


def _width(table: Table) -> int:
    lines = [[column.name for column in table.columns], *([cell.text for cell in row] for row in table.rows)]
    widths = [2 + max(map(len, texts)) for texts in zip(*lines, strict=True)]
    groups = groupby(zip(table.columns, widths, strict=True), lambda pair: pair[0].group)
    return sum(max(len(name) + 2, sum(width for _, width in run)) for name, run in groups)


def _tabular(table: Table) -> Iterator[str]:
    alignments = "".join("r" if column.numeric else "l" for column in table.columns)
    yield rf"\begin{{tabular}}{{{alignments}}}"
    yield r"\toprule"
    if any(column.group for column in table.columns):
        yield from _groups(table.columns)
    yield " & ".join(column.latex or escaped(column.name) for column in table.columns) + r" \\"
    for section in table.sections:
        yield r"\midrule"
        for row in section:
            yield " & ".join(map(_cell, row)) + r" \\"
    yield r"\bottomrule"
    yield r"\end{tabular}%"


def _groups(columns: Sequence[Column]) -> Iterator[str]:
    headings, rules, first = [], [], 1
    for name, run in groupby(column.group_latex or escaped(column.group) for column in columns):
        count = len(list(run))
        headings.append(rf"\multicolumn{{{count}}}{{c}}{{{name}}}" if name else " & " * (count - 1))
        if name:
            rules.append(rf"\cmidrule(lr){{{first}-{first + count - 1}}}")
        first += count
    yield " & ".join(headings) + r" \\"
    yield " ".join(rules)


def _cell(cell: Cell) -> str:
    text = cell.latex or escaped(cell.text)
    if cell.values:
        text = text.replace("-", "$-$")
    if cell.bold:
        return rf"\textbf{{{text}}}"
    return rf"\underline{{{text}}}" if cell.second else text
