"""Which cases may differ, by their row in docs/hbase-compatibility.md.

A rule only excuses a case that does differ, and asks for all that its difference is known to need.
"""

import re
from itertools import permutations

from support.compare_hbase.filters import Tree
from support.compare_hbase.outcome import Outcome

COLUMN_SEEKING = ("ColumnPrefix", "MultipleColumnPrefix", "ColumnRange", "ColumnPaginationFrom")
COLUMN_COUNTING = ("ColumnPagination", "ColumnPaginationFrom", "ColumnCountGet")
ROW_SEEKING = ("FuzzyRow", "MultiRowRange")
OF_KEYS = ("Row", "Prefix", *ROW_SEEKING)
ROW_JUDGING = ("SKIP", "SingleColumnValue", "SingleColumnValueExclude")


def is_within(tree: Tree, outer: str, *kinds: str) -> bool:
    return any(node.kind == outer and node.has(*kinds) for node in tree.walk())


def has_nested_prefixes(node: Tree) -> bool:
    pairs = permutations(node.arguments, 2) if node.kind == "MultipleColumnPrefix" else []
    return any(one.startswith(other[:-1]) for one, other in pairs)


def confuses_bounds(node: Tree) -> bool:
    """Three ranges, two from one key, or one that excludes its only key."""
    ranges = re.findall(r"RowRange\.new\((\S+), (\w+), (\S+),", "".join(node.arguments))
    starts = {(start, flag) for start, flag, _ in ranges}
    has_empty = any(start == stop and flag == "false" for start, flag, stop in ranges)
    return len(ranges) > 2 or len(starts) > len(dict(starts)) or has_empty


def needs_one_family(node: Tree) -> bool:
    is_required = node.kind.startswith("SingleColumnValue") and node.arguments[4:5] == ("true",)
    return bool(node.children) or is_required or node.kind == "ColumnValue"


def listed_difference(outcome: Outcome) -> str | None:
    case, words, tree = outcome.case, outcome.script.words, outcome.case.tree
    if not tree or not words:
        return case.shows
    if any("ERROR: " in printed for printed in outcome.ours):
        return None
    nodes, theirs, options = list(tree.walk()), outcome.theirs[0], case.options.keys()
    is_scan, is_reversed = not case.commands[0].startswith("get"), "REVERSED" in options
    is_split, has_families = is_scan and outcome.script.is_split, len(words.families) > 1
    tests_start = is_scan and not is_reversed and "COLUMNS" in options
    is_fuzzy = is_scan and tree.has("FuzzyRow")
    if theirs.startswith("ERROR: "):
        tests = [it.arguments[2] for it in nodes if it.kind.startswith("SingleColumnValue")]
        of_keys = [it.arguments[1] for it in nodes if it.kind == "Row"]
        rules = {
            "one-family": "loading CFs on demand" in theirs,
            "no-op": any("NO_OP" in operator for operator in tests),
            "start-key": tests_start and any("BinaryComponent" in it for it in of_keys),
            "fuzzy-and": is_within(tree, "AND", "FuzzyRow")
            and tree.has("MultiRowRange", *COLUMN_SEEKING),
        }
    else:
        cells, own_cells = (outcome.lines(it)[0][:-1] for it in (outcome.theirs, outcome.ours))
        ends_early = is_scan and cells == own_cells[: len(cells)]
        rules = {
            "whole-scan": is_split and tree.has("Page", "WHILE", "ColumnCountGet"),
            "column-count": is_scan and has_families and tree.has("ColumnCountGet"),
            "nested-prefixes": any(map(has_nested_prefixes, nodes)),
            "range-bounds": any(map(confuses_bounds, nodes)),
            "reverse-seek": is_reversed
            and (
                is_within(tree, "OR", *COLUMN_SEEKING)
                or tree.has(*COLUMN_SEEKING)
                and tree.has(*COLUMN_COUNTING)
            ),
            "reverse-while": is_reversed
            and is_within(tree, "WHILE", "Prefix", "InclusiveStop", *ROW_SEEKING),
            "while-keys": ends_early and tree.has("WHILE") and is_within(tree, "AND", *OF_KEYS),
            "fuzzy-lengths": is_fuzzy and len(set(map(len, words.rows))) > 1,
            "reverse-fuzzy": is_fuzzy and is_reversed,
            "fuzzy-or": is_within(tree, "OR", "FuzzyRow") and tree.has(*ROW_JUDGING),
            "one-family": is_scan and has_families and all(map(needs_one_family, nodes)),
            "start-key": tests_start and is_within(tree, "WHILE", "Row", "Prefix"),
            "empty-qualifier": "" in words.qualifiers and tree.has(*COLUMN_COUNTING),
        }
    rules["skip-ranges"] = is_within(tree, "SKIP", "MultiRowRange")
    return next((row for row, applies in rules.items() if applies), None)
