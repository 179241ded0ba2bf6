"""Apply each rule to the first tables, in an order that nobody chose, that have its columns."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pandas as pd

import commoncurve as cc
from validation.peers.columns import cast, shuffled, table_names
from validation.peers.rules import RULES, Design, Outcome, Rule

TABLES_FOR_EACH = 5
# A curve is compared at these quantiles of its variable, each against the first.
POINTS = (0.5, 0.05, 0.25, 0.75, 0.95)


@dataclass(frozen=True)
class Model:
    """One model on one table. `columns` gives the table's own name for each column of `rows`."""

    outcome: Outcome
    design: Design
    peer: str
    table: str
    rows: pd.DataFrame
    columns: dict[str, str]

    @property
    def name(self) -> str:
        return f"{self.outcome.name}/{self.design.name}/{self.table}"

    @property
    def formula(self) -> str:
        return f"{self.outcome.response} ~ {self.design.terms}"

    @property
    def r_formula(self) -> str:
        terms = self.design.r_terms.format(sites=self.outcome.r_sites)
        return f"{self.outcome.response} ~ {terms}"

    @property
    def options(self) -> dict:
        return self.outcome.options | self.design.options

    @property
    def points(self) -> list[float]:
        """The curve's reference value, and then the other values at which it is compared."""
        if "w" not in self.rows:
            return []
        return list(dict.fromkeys(self.rows["w"].quantile(POINTS, interpolation="lower")))

    def fit(self) -> cc.Fit:
        return cc.fit(self.formula, self.rows, threads=1, progress=False, **self.options)


def _on_tables(rule: Rule, design: Design, tables: list[str]) -> Iterator[Model]:
    salt = f"{rule.outcome.name}/{design.name}"
    for table in shuffled(tables, salt):
        if found := cast(table, rule.outcome.roles | design.roles, salt):
            rows = _imputed(found[0], design.imputations) if design.imputations else found[0]
            yield Model(rule.outcome, design, rule.peer, table, rows, found[1])


def _imputed(rows: pd.DataFrame, count: int) -> pd.DataFrame:
    """Every third x takes that of a row further on, by another stride in each copy."""
    place, x = np.arange(len(rows)), rows["x"].to_numpy()
    drawn = (np.where(place % 3, x, x[(7 * m * place + m) % len(x)]) for m in range(1, count + 1))
    return pd.concat([rows.assign(x=x, copy=m) for m, x in enumerate(drawn, 1)], ignore_index=True)


def every_model() -> Iterator[Model]:
    for rule in RULES:
        for design in rule.designs:
            yield from islice(_on_tables(rule, design, table_names()), TABLES_FOR_EACH)


def slice_of_models() -> Iterator[Model]:
    """The first model of each design. Rules with many designs take every third, in rotation."""
    for place, rule in enumerate(RULES):
        for design in rule.designs[place % 3 :: 3] if len(rule.designs) > 3 else rule.designs:
            yield next(_on_tables(rule, design, table_names()))


def model(name: str) -> Model:
    """The model with a name such as `cox/plain/survival/lung`, to look into an entry."""
    outcome, design, table = name.split("/", 2)
    for rule in RULES:
        for candidate in rule.designs:
            if (rule.outcome.name, candidate.name) == (outcome, design):
                for found in _on_tables(rule, candidate, [table]):
                    return found
    raise KeyError(f"No rule makes the model {name!r}.")
