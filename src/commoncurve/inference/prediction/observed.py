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
    """Reads the outcomes too and, if `grouped`, the fit's weights and clusters where they exist."""

    def __init__(self, estimate: Estimate, source: Source, grouped: bool = False) -> None:
        formula, cluster = estimate.model.formula, estimate.model.options.cluster
        variables = (*formula.outcomes, *formula.predictors)
        super().__init__(estimate, source, variables, weighted=grouped, by_site=not grouped)
        if grouped and cluster and source.find(cluster) is not None:
            self._schema = replace(self._schema, cluster=cluster)

    def checked(self, part: Part) -> Iterator[Chunk]:
        """The rows that a fit would use, with their factors in its coding."""
        model = self._estimate.model
        for chunk in filter(len, self.chunks(part)):
            for label, broken, advice in model.family.faults(model.formula, chunk.numbers):
                if broken.any():
                    raise CommonCurveError(
                        f"{label!r} has a value that the fit could not take. {advice}"
                    )
            for _, idle in model.family.unobserved(model.formula, chunk.numbers):
                chunk = chunk.take(np.flatnonzero(~idle))
            yield replace(recode(model, Directory(chunk.site.labels), chunk), site=chunk.site)
