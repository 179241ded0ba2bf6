"""Which coefficients a heterogeneity test is about, and the values that it compares them with."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.errors import CommonCurveError, listing, nearest
from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.model.terms.linear import INTERCEPT

Null: TypeAlias = float | Mapping[Any, Any] | pd.DataFrame | None
# The conventional level: a site is named as differing if its adjusted p-value is below it.
LEVEL = 0.05


@dataclass(frozen=True)
class Hypothesis:
    """Positions among the sites and among the design's names.

    `values` (sites, terms) is NaN where none was given, and None to test that sites are equal.
    """

    sites: Ints
    terms: Ints
    values: Floats | None


class _Names:
    """Finds the sites and terms that a user names."""

    def __init__(self, estimate: Estimate) -> None:
        design = estimate.model.design
        self._estimate = estimate
        self.sites = {name: j for j, name in enumerate(estimate.names)}
        self.terms = {name: [i] for i, name in enumerate(design.names)}
        for term, columns in design.linear_terms:  # A random term is the sites', which comes last.
            self.terms[term.label] = list(range(len(design.names))[design.named(columns)])
        for name in estimate.model.family.unreported:
            del self.terms[name]

    def site(self, name: object) -> int:
        key = name if isinstance(name, str) else site_label(name)
        if key in self.sites:
            return self.sites[key]
        if key in self._estimate.accounts.used:
            raise CommonCurveError(f"No rows of the site {key!r} were used, so it has no estimate.")
        raise CommonCurveError(f"There is no site {key!r}." + nearest(key, self.sites))

    def term(self, name: object) -> list[int]:
        """The places of a term's coefficients, or of one level's. A shared term is refused."""
        if not isinstance(name, str) or name not in self.terms:
            raise CommonCurveError(
                f"The formula has no linear term {name!r}." + nearest(str(name), self.terms)
            )
        if self.terms[name][0] < self._estimate.model.design.own_names.start:
            raise CommonCurveError(
                f"{name!r} is shared, so it has one coefficient for all sites. To test it, fit "
                "without it in shared=."
            )
        return self.terms[name]


def site_label(name: object) -> str:
    """A key of `null` as a site's name, in which 7.0 is '7' and a date has no time."""
    whole = isinstance(name, float | np.floating) and float(name).is_integer()
    return f"{name:.0f}" if whole else str(name).removesuffix(" 00:00:00")


def hypothesis(
    estimate: Estimate, terms: str | Sequence[str] | None, sites: Sequence[str] | None, null: Null
) -> Hypothesis:
    """Turn the names and values that a user gave into positions, or refuse them.

    By default the terms are those with a coefficient at each site, less the intercept and `ns()`,
    or if there are none the random ones. A `null` narrows that to the terms that it has values for.
    """
    design, names = estimate.model.design, _Names(estimate)
    places = range(len(names.sites)) if sites is None else map(names.site, sites)
    rows = np.array(sorted(set(places)), int)
    if terms is None:
        places = range(len(design.names))[design.own_names]
        own = [i for i in places if not design.splined[i - design.own_names.start]]
        columns = [i for i in own if design.names[i] != INTERCEPT] or [i for i, _ in design.means]
    else:
        listed = terms if isinstance(terms, Iterable) and not isinstance(terms, str) else [terms]
        columns = list(dict.fromkeys(i for term in listed for i in names.term(term)))
    values = None
    if null is not None:
        values = np.full((len(names.sites), len(design.names)), np.nan)
        for where, which, value in _entries(null, names, columns):
            if not isinstance(value, Real) or not np.isfinite(float(value)):
                raise CommonCurveError(f"null must hold finite numbers, not {value!r}.")
            values[where, which] = value
        given = np.isfinite(values[rows]).any(axis=0)
        if terms is None and given.any():
            columns = np.flatnonzero(given).tolist()
        if lacking := [design.names[i] for i in columns if not given[i]]:
            raise CommonCurveError(f"null gives no value for {listing(lacking)} at these sites.")
        values = values[np.ix_(rows, np.array(columns, int))]
    if not columns:
        hint = f" To compare the sites' levels, pass terms={INTERCEPT!r}."
        raise CommonCurveError(
            "There is no term with a coefficient at each site to test."
            + hint * (INTERCEPT in names.terms)
        )
    if len(rows) < (2 if null is None else 1):
        raise CommonCurveError(
            f"Comparing sites needs at least 2, and there are {len(rows)}. To test one against "
            "given values, pass null=."
        )
    return Hypothesis(rows, np.array(columns), values)


def _entries(
    null: Any, names: _Names, columns: list[int]
) -> Iterator[tuple[int | slice, list[int], object]]:
    """Any form of `null` as (sites, terms, value)."""
    if isinstance(null, pd.DataFrame):
        column = next((name for name in ("value", "estimate") if name in null), None)
        if column is None or not {"site", "term"} <= set(null.columns):
            raise CommonCurveError(
                "A table for null needs the columns 'site', 'term', and 'value' or 'estimate'."
            )
        null = null[null[column].notna()]
        if len(twice := null[null.duplicated(["site", "term"])]):
            site, term = twice.iloc[0][["site", "term"]]
            raise CommonCurveError(f"null gives {term!r} twice at the site {site_label(site)!r}.")
        for site, term, value in zip(null["site"], null["term"], null[column], strict=True):
            which = names.term(term)
            yield names.site(site), which, value
    elif not isinstance(null, Mapping | pd.Series):
        yield slice(None), columns, null
    elif any(key in names.terms for key, _ in null.items()) or not any(
        site_label(key) in names.sites for key, _ in null.items()
    ):
        for term, given in null.items():
            which = names.term(term)
            if isinstance(given, Mapping | pd.Series):
                yield from ((names.site(site), which, value) for site, value in given.items())
            else:
                yield slice(None), which, given
    elif len(columns) == 1:
        yield from ((names.site(site), columns, value) for site, value in null.items())
    else:
        raise CommonCurveError(
            "null gives a value for each site, which suits one term. Name it in terms=, or write "
            "null={term: {site: value}}."
        )
