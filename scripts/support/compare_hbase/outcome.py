"""What the two databases printed for a case."""

import difflib
import re
from dataclasses import dataclass

from support.compare_hbase.cases import Case, Script

TOOK = re.compile(r"Took \d+\.\d+ seconds")
# These print progress, or settings that only one side has, so only their success is compared.
CHATTY = ("alter", "truncate", "describe")


def normalize(command: str, printed: str) -> list[str]:
    """Drops timings, padding, the server's clock and the wording of an error."""
    if re.search("^ERROR: ", printed, re.MULTILINE):
        return ["ERROR"]
    if command.startswith(CHATTY):
        return []
    text = re.sub(r"timestamp=\d{13},", "timestamp=NOW,", TOOK.sub("", printed))
    return [" ".join(line.split()) for line in text.splitlines() if line.strip()]


@dataclass
class Outcome:
    script: Script
    case: Case
    # What each command printed.
    theirs: list[str]
    ours: list[str]

    def lines(self, printed: list[str]) -> list[list[str]]:
        return list(map(normalize, self.case.commands, printed))

    def agrees(self) -> bool:
        return self.lines(self.theirs) == self.lines(self.ours)

    def size(self) -> tuple[int, int]:
        nodes = len(list(self.case.tree.walk())) if self.case.tree else 0
        return nodes, len(self.case.options) * 100 + len("".join(self.case.commands))

    def show(self) -> None:
        for command, *printed in zip(self.case.commands, self.theirs, self.ours, strict=True):
            print(f"> {command}")
            theirs, ours = (normalize(command, it) for it in printed)
            if theirs == ours:
                continue
            changes = list(difflib.unified_diff(theirs, ours, n=1, lineterm=""))[2:]
            for line in [line for line in changes if line[0] != "@"][:14]:
                print(f"  {({'-': 'HBase', '+': 'Minke'}).get(line[0], ''):<7}{line[1:]}")
            for message in re.findall("^ERROR: .*", "\n".join(printed), re.MULTILINE):
                print(f"  ({message[:200]})")
        print()
