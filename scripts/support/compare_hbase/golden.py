"""Writes a selection of HBase's answers to tests/hbase, which `cargo test` checks without Java."""

import re

from support import ROOT
from support.compare_hbase.outcome import Outcome, normalize
from support.services.hbase import VERSION

FEATURE = re.compile(
    r"\w+(?:Filter|Comparator)\b|\b(?:binary|binaryprefix|regexstring|substring):"
    r"|\b(?:AND|OR|SKIP|WHILE|NO_OP|REVERSED|TIMERANGE|COLUMNS|VERSIONS|LIMIT|STARTROW|get|count)\b"
)


def pick_reads(outcomes: list[Outcome], wanted: str, sizes: list[int]) -> list[Outcome]:
    """For each feature, the shortest case with each number of filters that prints a few cells."""
    setup, *reads = outcomes
    telling = [it for it in reads if 3 <= len(it.lines(it.theirs)[0]) <= 10]
    telling.sort(key=lambda it: len(it.case.commands[0]))
    features = {it.case.commands[0]: FEATURE.findall(it.case.commands[0]) for it in telling}
    picked = [setup]
    for feature in sorted({it for found in features.values() for it in found}):
        for size in sizes if re.match(wanted, feature) else []:
            fitting = (it for it in telling if feature in features[it.case.commands[0]])
            if found := next((it for it in fitting if it.size()[0] >= size), None):
                picked.append(found)
                telling.remove(found)
    return picked


def write(name: str, outcomes: list[Outcome]) -> None:
    lines = [
        f"# What Apache HBase {VERSION} answers. Written by scripts/check/compare-hbase --golden."
    ]
    for outcome in outcomes:
        for command, printed in zip(outcome.case.commands, outcome.theirs, strict=True):
            lines += [f"> {command}", *normalize(command, printed)]
        lines.append("")
    path = ROOT / "tests" / "hbase" / f"{name}.txt"
    path.parent.mkdir(exist_ok=True)
    path.write_text("\n".join(lines))
    print(f"Wrote {len(outcomes)} cases to {path.relative_to(ROOT)}")


def write_golden(agreeing: list[Outcome]) -> None:
    def of(script: str) -> list[Outcome]:
        return [it for it in agreeing if it.script.name == script]

    write("filters", pick_reads(of("small"), ".", [1, 2, 3]))
    write("numbers", pick_reads(of("numbers"), "Long|BigDecimal|BinaryComponent|Bit", [1, 1, 3]))
    write("writes", of("writes")[:16])
    write("edges", [it for it in of("edges") if len(it.case.commands) > 1 and not it.case.shows])
