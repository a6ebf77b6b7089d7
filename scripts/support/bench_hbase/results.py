"""The tables of scripts/bench-hbase, their verdicts, and their chart."""

import math
import re
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from html import escape
from pathlib import Path


def number(value: float) -> str:
    """Three digits, or all that are before the point."""
    return f"{value:,.0f}" if value >= 99.95 or value == 0 else f"{value:#.3g}"


def median(values: Sequence[float], scale: float = 1, unit: str = "") -> str:
    return f"{number(statistics.median(values) * scale)} {unit}".rstrip()


@dataclass
class Verdict:
    measure: str
    case: str
    value: float
    target: float
    is_met: bool


@dataclass
class Table:
    name: str
    headings: list[str]
    rows: list[list[str]] = field(default_factory=list)
    verdicts: list[Verdict] = field(default_factory=list)

    def judge(self, verdict: Verdict, text: str) -> str:
        """Gives the text of its cell."""
        self.verdicts.append(verdict)
        return text if verdict.is_met else f"**{text}, missed**"

    def advantage(
        self,
        about: tuple[str, str],
        larger: Sequence[float],
        smaller: Sequence[float],
        target: float | None,
        *,
        is_excused: bool = False,
    ) -> str:
        """The median and the range of the runs' ratios, which is to reach the target if any."""
        ratios = [one / other for one, other in zip(larger, smaller, strict=True)]
        middle = statistics.median(ratios)
        spread = f" ({min(ratios):.1f}–{max(ratios):.1f})" if len(ratios) > 1 else ""
        text = f"{middle:.2f}" if middle < 10 else f"{middle:.1f}"
        if target is None:
            return text + spread
        is_excused = is_excused and 1 <= middle < target
        verdict = Verdict(*about, middle, target, middle >= target or is_excused)
        return self.judge(verdict, text + spread + ", at the client's limit" * is_excused)

    def add_limit(self, measure: str, text: str, value: float, most: float, target: str) -> None:
        """A row of a measure, its figure and its target."""
        verdict = Verdict(measure, "", value, most, value <= most)
        self.rows.append([measure, self.judge(verdict, text), target])

    def __str__(self) -> str:
        lines = [f"| {' | '.join(cells)} |" for cells in [self.headings, *self.rows]]
        return "\n".join([lines[0], "|---" * len(self.headings) + "|", *lines[1:]])


def publish(table: Table, page: Path) -> None:
    """Replaces the table that follows its name in a comment."""
    text, mark = page.read_text(), f"<!-- {table.name} -->\n"
    found = re.search(rf"{re.escape(mark)}(\|.*\n)*", text)
    if not found:
        raise OSError(f"{page} has no line {mark}")
    page.write_text(f"{text[: found.start()]}{mark}{table}\n{text[found.end() :]}")


def chart(groups: Sequence[tuple[str, Table]], measures: Sequence[str]) -> str:
    """For each table, a panel of bars for each measure. All share one logarithmic scale."""
    label_width, panel_width, bar_width, line, most = 130, 230, 170, 17, 64

    def length(ratio: float) -> float:
        return round(bar_width * math.log(min(max(ratio, 1), most), most), 1)

    def text(x: float, y: float, words: str, style: str = "") -> str:
        return f'<text x="{x}" y="{y}"{style}>{escape(words)}</text>'

    bold, y = ' font-weight="bold"', 22
    shapes = [text(10, y, "Minke over HBase, on a logarithmic scale. A line is the target.")]
    for title, table in groups:
        verdicts = [it for it in table.verdicts if it.measure in measures]
        cases = list(dict.fromkeys(it.case for it in verdicts))
        y += 2 * line
        shapes.append(text(10, y, title, bold))
        shapes += [text(10, y + line * at, case) for at, case in enumerate(cases, 1)]
        for column, measure in enumerate(measures):
            x = label_width + column * panel_width
            shapes.append(text(x, y, measure, bold))
            for it in (it for it in verdicts if it.measure == measure):
                base = y + line * (cases.index(it.case) + 1)
                fill, mark = "#2b6cb0" if it.is_met else "#c05621", x + length(it.target)
                size = f'width="{length(it.value)}" height="{line - 5}"'
                shapes.append(f'<rect x="{x}" y="{base - 10}" {size} fill="{fill}"/>')
                shapes.append(f'<path d="M{mark} {base - 13}v{line}" stroke="#222"/>')
                label = f"{it.value:.1f}×{'' if it.is_met else ' missed'}"
                shapes.append(text(max(x + length(it.value), mark) + 5, base, label))
        y += line * len(cases)
    size = f'width="{label_width + panel_width * len(measures)}" height="{y + line}"'
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    )
    return "\n".join([head, f'<rect {size} fill="#fff"/>', *shapes, "</svg>\n"])
