"""Which cases may differ, by their row in docs/hbase-compatibility.md."""

from .outcome import Outcome


def listed_difference(outcome: Outcome) -> str | None:
    return outcome.case.shows
