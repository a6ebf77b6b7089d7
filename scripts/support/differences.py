"""Which cases may differ, by their row in docs/hbase-compatibility.md.

A rule only excuses a case that does differ, and asks for all that its difference is known to need.
"""

import re
from itertools import permutations

from .filters import Tree
from .outcome import Outcome

COLUMN_SEEKING = ("ColumnPrefix", "MultipleColumnPrefix", "ColumnRange", "ColumnPaginationFrom")


def is_within(tree: Tree, outer: str, *kinds: str) -> bool:
    return any(node.kind == outer and node.has(*kinds) for node in tree.walk())


def has_nested_prefixes(node: Tree) -> bool:
    pairs = permutations(node.arguments, 2) if node.kind == "MultipleColumnPrefix" else []
    return any(one.startswith(other[:-1]) for one, other in pairs)


def has_ranges_from_one_key(node: Tree) -> bool:
    starts = set(re.findall(r"RowRange\.new\((\S+), (\w+)", "".join(node.arguments)))
    return len(starts) > len(dict(starts))


def listed_difference(outcome: Outcome) -> str | None:
    case, words, tree = outcome.case, outcome.script.words, outcome.case.tree
    if not tree or not words:
        return case.shows
    if any("ERROR: " in printed for printed in outcome.ours):
        return None
    nodes, theirs = list(tree.walk()), outcome.theirs[0]
    is_scan, is_reversed = not case.commands[0].startswith("get"), "REVERSED" in case.options
    is_split = is_scan and outcome.script.is_split
    if theirs.startswith("ERROR: "):
        tests = [it.arguments[2] for it in nodes if it.kind.startswith("SingleColumnValue")]
        rules = {
            "reverse-column-test": "loading CFs on demand" in theirs,
            "no-op": any("NO_OP" in operator for operator in tests),
        }
    else:
        rules = {
            "whole-scan": is_split and tree.has("Page", "WHILE", "ColumnCountGet"),
            "column-count": is_scan and len(words.families) > 1 and tree.has("ColumnCountGet"),
            "nested-prefixes": any(map(has_nested_prefixes, nodes)),
            "merged-ranges": any(map(has_ranges_from_one_key, nodes)),
            "reverse-or": is_reversed and is_within(tree, "OR", *COLUMN_SEEKING),
            "empty-qualifier": "" in words.qualifiers
            and tree.has("ColumnPagination", "ColumnPaginationFrom", "ColumnCountGet"),
        }
    rules["skip-ranges"] = is_within(tree, "SKIP", "MultiRowRange")
    return next((row for row, applies in rules.items() if applies), None)
