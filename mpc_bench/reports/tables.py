"""One table, written for a terminal, Markdown or CSV. In each of them a name stays plain text."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple


class Cell(NamedTuple):
    text: str = ""
    values: tuple[float, ...] = ()  # unrounded, for CSV
    bold: bool = False
    second: bool = False  # best, which only LaTeX marks
    latex: str = ""  # what LaTeX gets, unescaped, in place of the text


class Column(NamedTuple):
    name: str
    group: str = ""
    parts: tuple[str, ...] = ()  # what a cell's further values are called in CSV
    numeric: bool = True
    # What LaTeX gets, unescaped, in place of the name and of the group.
    latex: str = ""
    group_latex: str = ""

    @property
    def title(self) -> str:
        return f"{self.group} {self.name}".strip()


MODEL_COLUMN = Column("Model", numeric=False, latex="Method")


@dataclass
class Table:
    title: str
    columns: list[Column]
    sections: list[list[list[Cell]]]  # runs of rows, with a rule between them
    notes: list[str] = field(default_factory=list)
    label: str = ""  # by which LaTeX refers to it
    caption: str = ""  # for a paper, in place of the title and the notes. LaTeX keeps those as comments

    @property
    def rows(self) -> list[list[Cell]]:
        return [row for section in self.sections for row in section]


def one_line(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)


def to_terminal(tables: Sequence[Table], styled: bool = False, encoding: str = "utf-8") -> str:
    from rich import box, console, table, text

    rules = box.HORIZONTALS
    if not encoding.lower().startswith("utf"):
        rules = box.Box(str(rules).replace("─", "-"), ascii=True)
    # Wide enough never to cut a number short. A narrow terminal wraps instead.
    screen = console.Console(
        force_jupyter=False, file=io.StringIO(), width=10_000, force_terminal=styled, highlight=False, record=True
    )
    for number, source in enumerate(tables):
        drawn = table.Table(box=rules, pad_edge=False, show_edge=False, padding=(0, 1, 0, 0))
        grouped, previous = any(column.group for column in source.columns), None
        for column in source.columns:
            heading = [column.name]
            if grouped:
                heading.insert(0, column.group if column.group != previous else "")
            drawn.add_column(
                text.Text("\n".join(map(one_line, heading))), justify="right" if column.numeric else "left"
            )
            previous = column.group
        for section in source.sections:
            for row in section:
                drawn.add_row(*(text.Text(one_line(cell.text), "bold" if cell.bold else "") for cell in row))
            drawn.add_section()
        if number:
            screen.print()
        screen.print(text.Text(one_line(source.title), "bold"), drawn)
        for note in source.notes:
            screen.print(text.Text(one_line(note), "dim"))
    return screen.export_text(styles=styled)


def markdown_text(text: str) -> str:
    """Also defuses what GitHub would link or typeset by itself."""
    return re.sub(r"[\\`*_\[\]<>|~#&$@]|(?<=www)\.|:(?=\S)", r"\\\g<0>", one_line(text))


def markdown_rows(columns: Sequence[Column], rows: Sequence[Sequence[str]]) -> list[str]:
    """`rows` are Markdown already."""
    heads = [markdown_text(column.title) for column in columns], ["--:" if c.numeric else ":--" for c in columns]
    return [f"| {' | '.join(cells)} |" for cells in (*heads, *rows)]


def to_markdown(tables: Sequence[Table]) -> str:
    blocks = []
    for table in tables:
        rows = [
            [f"**{markdown_text(c.text)}**" if c.bold else markdown_text(c.text) for c in row] for row in table.rows
        ]
        blocks += [f"**{markdown_text(table.title)}**", "\n".join(markdown_rows(table.columns, rows))]
        blocks += map(markdown_text, table.notes)
    return "\n\n".join(blocks) + "\n"


def _csv_text(text: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    line = one_line(text)
    return f"'{line}" if line.lstrip().startswith(("=", "+", "-", "@")) else line


def to_csv(tables: Sequence[Table]) -> str:
    """One sheet: the tables side by side, joined on their first column, with each number unrounded in its own cell."""
    first = tables[0].columns[0].title
    names, rows = {first: None}, dict[str, dict[str, object]]()
    for table in tables:
        for row in table.rows:
            record = rows.setdefault(row[0].text, {})
            for column, cell in zip(table.columns, row, strict=True):
                titles = [_csv_text(f"{column.title} {part}".strip()) for part in ("", *column.parts)]
                names |= dict.fromkeys(titles)
                record |= zip(titles, cell.values or [_csv_text(cell.text)], strict=False)
    sheet = io.StringIO()
    writer = csv.DictWriter(sheet, names, lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows.values())
    return sheet.getvalue()
