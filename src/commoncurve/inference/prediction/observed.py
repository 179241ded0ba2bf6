"""New rows that have their outcomes."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from commoncurve.data.chunk import Chunk
from commoncurve.data.sources import Part, Source
from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.engine.messages.stacks import Directory
from commoncurve.engine.sites.rows import recode
from commoncurve.errors import CommonCurveError
from commoncurve.inference.prediction.new_rows import NewRows


class Observed(NewRows):
    """Reads the outcomes too and, if `grouped`, the fit's weights and clusters where they exist.

    Of stacked imputations it reads the estimate's own, or all if it is to be `stacked`.
    """

    def __init__(
        self, estimate: Estimate, source: Source, grouped: bool = False, stacked: bool = False
    ) -> None:
        formula, self._all = estimate.model.formula, stacked
        variables = (*formula.outcomes, *formula.predictors)
        super().__init__(estimate, source, variables, grouped, not grouped, False, grouped, True)

    def checked(self, part: Part) -> Iterator[Chunk]:
        """The rows that a fit would use, with their factors in its coding."""
        model, own = self._estimate.model, ("", self._estimate.imputation)
        for chunk in (
            c for c in self.chunks(part) if len(c) and (self._all or c.imputation in own)
        ):
            for label, broken, advice in model.family.faults(model.formula, chunk.numbers):
                if broken.any():
                    raise CommonCurveError(
                        f"{label!r} has a value that the fit could not take. {advice}"
                    )
            for _, idle in model.family.unobserved(model.formula, chunk.numbers):
                chunk = chunk.take(np.flatnonzero(~idle))
            yield replace(recode(model, Directory(chunk.site.labels), chunk), site=chunk.site)
