"""What the user asked for, frozen so that it can travel in a message."""

from msgspec import Struct

from commoncurve.errors import CommonCurveError, nearest

CHOICES = {
    "intercept": ("site", "common"),
    "method": ("pooled", "projected", "plugin", "naive", "average"),
    "vcov": ("robust", "model"),
    "family": ("gaussian", "binomial", "poisson"),
}
MAX_SPLITS = 100_000


class Options(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The arguments of `fit` that decide the result. `sparse` holds names and patterns."""

    formula: str
    site: str | None = None
    splits: int = 1
    sparse: tuple[str, ...] = ()
    shared: tuple[str, ...] = ()
    intercept: str = "site"
    method: str = "pooled"
    vcov: str = "robust"
    cluster: str | None = None
    family: str = "gaussian"
    weights: str | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            value = getattr(self, name)
            if value not in choices:
                raise CommonCurveError(
                    f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}."
                    + nearest(str(value), choices)
                )
        if not 1 <= self.splits <= MAX_SPLITS:
            raise CommonCurveError(f"splits must be from 1 to {MAX_SPLITS:,}, not {self.splits}.")
        if not 0 <= self.seed < 2**63:
            raise CommonCurveError(f"seed must be from 0 to 2**63 - 1, not {self.seed}.")
        if self.cluster is not None and self.vcov == "model":
            raise CommonCurveError("cluster= needs vcov='robust': model errors ignore clusters.")
