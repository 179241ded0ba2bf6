"""The sweep's results as Markdown."""

from validation.peers.entries import CHECKS, Comparison, Entry
from validation.peers.known import Cause
from validation.tables import markdown


def counts(comparisons: list[Comparison]) -> str:
    """For each outcome and package of R, the models, and how many fail each check."""
    groups: dict[tuple[str, str], list[Comparison]] = {}
    for one in comparisons:
        groups.setdefault((one.model.outcome.name, one.theirs["version"]), []).append(one)
    groups["All", ""] = comparisons
    header = ["Outcome", "Against", "Models", "Compared", "Exception", "Refusal", "Estimate", "se"]
    return markdown(header, [[*key, *map(str, _tally(group))] for key, group in groups.items()])


def _tally(group: list[Comparison]) -> list[int]:
    failed = [{entry.check for entry in one.entries()} for one in group]
    by_check = [sum(check in checks for checks in failed) for check in CHECKS]
    return [len(group), sum(bool(one.pairs) for one in group), *by_check]


def by_cause(comparisons: list[Comparison], known: list[Cause]) -> str:
    """The causes that still have entries."""
    found = {entry.key for one in comparisons for entry in one.entries()}
    sizes = [len(found.intersection(cause.entries)) for cause in known]
    rows = [
        [cause.title, cause.whose, str(size), " ".join(cause.evidence.split())]
        for cause, size in zip(known, sizes, strict=True)
        if size
    ]
    return markdown(["Cause", "Whose", "Entries", "Evidence"], rows)


def listing(title: str, entries: list[Entry]) -> str:
    """Entries with their worst figures, exceptions first."""
    ordered = sorted(entries, key=lambda entry: CHECKS.index(entry.check))
    return "\n".join([f"{title}: {len(entries)}", *(f"- {e.key}: {e.detail}" for e in ordered)])
