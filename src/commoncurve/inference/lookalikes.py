"""Notes on labels that are kept as written, but may not be meant so."""

from collections.abc import Iterable, Iterator, Mapping

from commoncurve.errors import listing, skeleton

MAYBE_MISSING = ("NA", "N/A")


def label_notes(sites: Iterable[str], levels: Mapping[str, Iterable[str]]) -> Iterator[str]:
    """Name the sites and levels that look alike, and any that looks like a missing value."""
    subjects = {"the sites": sites} | {f"the levels of {name!r}": x for name, x in levels.items()}
    for subject, labels in subjects.items():
        groups: dict[str, list[str]] = {}
        for text in labels:
            groups.setdefault(skeleton(text), []).append(text)
        if alike := [text for group in groups.values() if len(group) > 1 for text in sorted(group)]:
            yield (
                f"Among {subject}, {listing(alike, 10)} differ only by case, width or "
                "punctuation, and are kept apart."
            )
        if gaps := [text for word in MAYBE_MISSING for text in groups.get(skeleton(word), ())]:
            yield (
                f"Among {subject}, {listing(gaps)} is read as a label. If it stands for a missing "
                f"value, pass missing=[{gaps[0]!r}]."
            )
