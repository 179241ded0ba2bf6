"""Which parts, or which whole sites, go together in a task."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from commoncurve.data.part import Part

# Beyond this many parts, small neighbours share a task, up to this many bytes.
MANY_PARTS = 256
BUNDLE_BYTES = 4 << 20
# Whole sites make about this many tasks for each worker, so that none waits long for the last.
TASKS_PER_LANE = 4


def bundles(parts: Sequence[Part]) -> Iterator[list[Part]]:
    """Group consecutive parts. The groups ignore the workers, so sums keep their order."""
    most = -(-len(parts) // MANY_PARTS)
    bundle: list[Part] = []
    size = 0
    for part in parts:
        size += part.size
        if bundle and (len(bundle) == most or size > BUNDLE_BYTES or part.delayed is not None):
            yield bundle
            bundle, size = [], part.size
        bundle.append(part)
    yield bundle


@dataclass
class Batch:
    """Sites that are read together, and the numbers of the parts that hold them."""

    names: list[str] = field(default_factory=list)
    parts: set[int] = field(default_factory=set)
    rows: int = 0
    tables: set[Part] = field(default_factory=set)


def site_batches(
    counts: Sequence[Mapping[str, int]],
    lanes: int,
    most_rows: float,
    tables: Sequence[Sequence[Part]] = (),
) -> Iterator[Batch]:
    """Group sites so that parts are seldom read twice, given each part's rows by site.

    A batch ends where the next site shares no part with it, or else at about `most_rows`.
    `tables` has the parts that hold each one's sparse columns, which sites may share too.
    """
    sites: dict[str, Batch] = {}
    for number, found in enumerate(counts):
        for name, rows in found.items():
            site = sites.setdefault(name, Batch())
            site.parts.add(number)
            site.tables.update(tables[number] if tables else ())
            site.rows += rows
    enough = sum(site.rows for site in sites.values()) / (TASKS_PER_LANE * lanes)
    batch = Batch()
    for name, site in sites.items():
        disjoint = batch.parts.isdisjoint(site.parts) and batch.tables.isdisjoint(site.tables)
        apart = batch.rows + site.rows > enough and disjoint
        if batch.names and (apart or batch.rows + site.rows / 2 > most_rows):
            yield batch
            batch = Batch()
        batch.names.append(name)
        batch.parts |= site.parts
        batch.tables |= site.tables
        batch.rows += site.rows
    yield batch


def runs(names: Sequence[str], rows: Mapping[str, int], most_rows: float) -> Iterator[list[str]]:
    """Cut sites, largest first, into runs of at most `most_rows` rows, or of one site."""
    run: list[str] = []
    total = 0
    for name in sorted(names, key=lambda name: -rows[name]):
        total += rows[name]
        if run and total > most_rows:
            yield run
            run, total = [], rows[name]
        run.append(name)
    yield run
