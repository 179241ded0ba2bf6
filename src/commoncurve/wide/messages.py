"""The requests and replies that choose sparse columns.

Shapes use m for sites, p for sparse columns, T for targets and K for a shortlist. Lists of
columns hold their numbers, padded with `NOTHING`. Whatever a reply says of a column is a sum over
a site's rows, and a column in which fewer than `HANDFUL` rows stand out gets no score.
"""

from dataclasses import dataclass
from typing import Literal

from commoncurve.engine.messages.rounds import ModelRequest
from commoncurve.engine.messages.stacks import Message, PerSite, Total
from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.model.design import Model

# In `SiteSetup.selected`, besides the numbers of columns.
NOTHING = -1
COMPONENT = -2
# Fewer people than this must not decide a released number, as by being its only carriers or events.
# Of two, either could take their own part from it and read the other's.
HANDFUL = 3
# The slow functions of a smooth variable that selection and the correction guard from confounding.
WAVES = 5


@dataclass(frozen=True)
class Group:
    """Targets that are tested together. `source` is a smooth's number or a linear term's."""

    kind: Literal["curve", "shared", "own", "outcome"]
    label: str
    source: int
    targets: slice

    @property
    def leading(self) -> range:
        """The targets that a sum of many small effects would move: of a curve, the first wave."""
        start, stop = self.targets.start, self.targets.stop
        return range(stop - WAVES, stop - WAVES + 1) if self.kind == "curve" else range(start, stop)


def target_groups(model: Model) -> list[Group]:
    """What a column may be related to: each curve, each formula term and, last, the outcome."""
    groups: list[Group] = []

    def append(
        kind: Literal["curve", "shared", "own", "outcome"], label: str, source: int, width: int
    ) -> None:
        start = groups[-1].targets.stop if groups else 0
        groups.append(Group(kind, label, source, slice(start, start + width)))

    for s, smooth in enumerate(model.smooth_terms):
        append("curve", smooth.name, s, WAVES + smooth.has_level)
    for t, (term, _) in enumerate(model.design.linear_terms):
        if term.variables and not (term.random and term.scope == "common"):  # Once will do.
            append("shared" if term.scope == "common" else "own", term.label, t, term.width)
    append("outcome", model.formula.response.label, 0, 1)
    return groups


class SiteLists(PerSite, frozen=True, kw_only=True):
    columns: Ints


class ScoresRequest(ModelRequest, frozen=True, kw_only=True):
    """Asks how every column relates to each target, given the `chosen` ones."""

    chosen: SiteLists
    describe: bool


class SiteScores(PerSite, frozen=True, kw_only=True):
    """Normal scores (m, T, p), exactly 0 where there is none, and the rows behind each target."""

    scores: Floats
    degrees: Floats


class SiteDescriptions(PerSite, frozen=True, kw_only=True):
    """The columns' moments (m, p), and each site's `loadings` (composites, p).

    `measured` (m, p) marks the columns that a site has, and `wild` counts the values set aside.

    `share` is the part of the columns' variance in the first component, or 0 without one. `room`
    is the number of columns, components among them, that would use up the site's information.
    """

    means: Floats
    spreads: Floats
    measured: Ints
    wild: Ints
    loadings: list[Floats]
    share: Floats
    room: Ints
    filled: Ints


class Scores(Message, frozen=True, kw_only=True):
    sums: SiteScores
    described: SiteDescriptions | None = None


class OverlapsRequest(ModelRequest, frozen=True, kw_only=True):
    """Asks for the correlations within a `shortlist`, with working weights from the `chosen`."""

    chosen: SiteLists
    shortlist: SiteLists


class SiteOverlaps(PerSite, frozen=True, kw_only=True):
    """Cross-products of the shortlisted columns, less the site's terms and components.

    `gram` (m, K, K) is among the columns, and `outcome_gram` the same less a coarse curve too.
    `cross` (m, T, K) is with the targets, which have unit length and `degrees` (m, T) rows behind
    them. A score's variance is `inflation` (m, T, K) times the usual. `free` (m, K) marks columns
    that the terms and components do not already hold. `repeats` (m, smooths, K) is the share of a
    column's variance that a polynomial in the smooth variable leaves, or NaN.
    """

    gram: Floats
    outcome_gram: Floats
    cross: Floats
    degrees: Floats
    inflation: Floats
    free: Ints
    repeats: Floats


class Overlaps(Message, frozen=True, kw_only=True):
    sums: SiteOverlaps


class KinshipRequest(ModelRequest, frozen=True, kw_only=True):
    """Asks for X'MX @ `loadings` (p, d), for the sparse columns X in their own units.

    M projects out the site's intercept and, if `chosen` is given, those and its composites.
    """

    chosen: SiteLists | None
    loadings: Floats


class KinshipSums(Total, frozen=True, kw_only=True):
    products: Floats


class Kinship(Message, frozen=True, kw_only=True):
    total: KinshipSums


class FormsRequest(ModelRequest, frozen=True, kw_only=True):
    """Asks about x = M([design @ `targets`, outcome's residual, probes] @ `mix` - X @ `less`).

    M and X are as in `KinshipRequest`. The kinship across sites is that of X times `weights` (p,).
    With `start`, a site also finds its own K's spectrum for x @ `start`.
    """

    chosen: SiteLists
    targets: Floats
    weights: Floats | None
    mix: Floats | None = None
    less: Floats | None = None
    start: Floats | None = None


class FormSums(Total, frozen=True, kw_only=True):
    """`gram` is x'x, on `degrees` rows. `within` is x'Kx for each site's own K, and `products` X'x.

    Each `mean` is x'x times the mean eigenvalue of the site's block of that K.
    """

    gram: Floats
    degrees: float
    within: Floats
    within_mean: Floats
    within_trace: float
    products: Floats
    across_mean: Floats
    across_trace: float


class SiteSpectra(PerSite, frozen=True, kw_only=True):
    """For each site, as in `spectrum.Spectrum`."""

    nodes: list[Floats]
    loads: list[Floats]


class TargetForms(Message, frozen=True, kw_only=True):
    total: FormSums
    spectra: SiteSpectra | None


class TermsRequest(ModelRequest, frozen=True, kw_only=True):
    """Asks how far the site's components and `chosen` columns repeat the formula's terms."""

    chosen: SiteLists


class TermSums(Total, frozen=True, kw_only=True):
    """For the terms' q columns T, centred at each site: T'T, T'PT and X'T (p, q).

    P projects on the components and the chosen columns, and X is as in `KinshipRequest`.
    """

    gram: Floats
    explained: Floats
    products: Floats


class Terms(Message, frozen=True, kw_only=True):
    total: TermSums
