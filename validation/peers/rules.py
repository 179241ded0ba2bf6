"""The kinds of model in the sweep. A new kind is a line of `RULES`, and its call in `r/`."""

from dataclasses import dataclass, field, replace

from commoncurve.families import FAMILIES
from validation.peers import columns as c


@dataclass(frozen=True)
class Outcome:
    """A response, which both programs write alike, and the options that choose its family."""

    name: str
    response: str
    roles: dict[str, c.Role]
    options: dict = field(default_factory=dict)
    r_sites: str = "0 + site"


@dataclass(frozen=True)
class Design:
    """The right side of a formula here and in R, where `B` holds the B-splines on our knots.

    Estimates are compared only with a `fixed_basis`: otherwise each program smooths in its own way.
    With `imputations`, a third of `x` is drawn afresh from its other values so many times.
    """

    name: str
    terms: str
    r_terms: str
    roles: dict[str, c.Role]
    options: dict = field(default_factory=dict)
    fixed_basis: bool = True
    imputations: int = 0


@dataclass(frozen=True)
class Rule:
    """Fit an outcome with each of some designs, here and by the file `r/<peer>.R`."""

    outcome: Outcome
    designs: tuple[Design, ...]
    peer: str


def most_likely(outcome: Outcome) -> Outcome:
    """The same with log|H| left out of REML's criterion, as glmer and glmmTMB have it."""
    family = FAMILIES[name := outcome.options["family"]]
    FAMILIES[f"{name} ML"] = type(name, (type(family),), {"restriction": 0.0})()
    return replace(outcome, options={"family": f"{name} ML"})


GAUSSIAN = Outcome("gaussian", "y", {"y": c.MEASUREMENT}, {"family": "gaussian"})
BINOMIAL = Outcome("binomial", "y", {"y": c.EVENT}, {"family": "binomial"})
TRIALS = Outcome("cbind", "cbind(y, z)", {"y": c.COUNT, "z": c.COUNT}, {"family": "quasibinomial"})
POISSON = Outcome("poisson", "y", {"y": c.COUNT}, {"family": "poisson"})
NEGBIN = Outcome("negbin", "y", {"y": c.COUNT}, {"family": "negative_binomial"})
GAMMA = Outcome("gamma", "y", {"y": c.AMOUNT}, {"family": "gamma"})
MEDIAN = Outcome("median", "y", {"y": c.MEASUREMENT}, {"family": "quantile", "quantile": 0.5})
TAIL = Outcome("q80", "y", {"y": c.MEASUREMENT}, {"family": "quantile", "quantile": 0.8})
COX = Outcome("cox", "Surv(t, y)", {"t": c.TIME, "y": c.EVENT}, {"family": "cox"}, "strata(site)")
MATCHED = Outcome("clogit", "y", {"y": c.EVENT}, {"family": "conditional_logistic"}, "strata(site)")
ORDINAL = Outcome("ordinal", "y", {"y": c.GRADE}, {"family": "ordinal"}, "site")
# With competing= in the response, the first row's risks are compared too.
SURVIVAL = replace(COX, name="survival", response="Surv(t, y, competing=FALSE)")
_CAUSES = ("Surv(t, y == 1, competing=y == 2)", {"t": c.TIME, "y": c.CAUSE})
INCIDENCE = Outcome("incidence", *_CAUSES, {"family": "cox"}, "strata(site)")
FINE_GRAY = Outcome("fine-gray", *_CAUSES, {"family": "fine_gray"})

_LINE = {"g": c.FACTOR, "x": c.NUMBER}
_CURVE = {"g": c.FACTOR, "w": c.MEASUREMENT, "x": c.NUMBER}
_SITE, _WEIGHT, _CLUSTER = {"site": c.SITE}, {"weight": c.WEIGHT}, {"cluster": c.GROUP}
_BASIS = "s(w, k=6, penalty=0) + x + g"
_SHARED, _MODEL = {"site": "site", "shared": "*"}, {"vcov": "model"}
_RANDOM = _SHARED | _MODEL | {"intercept": "random"}
_GROUPED = {"site": c.GROUP, "g": c.FACTOR, "x": c.STANDARD_NUMBER}

ROBUST = (
    Design("plain", "x + g", "x + g", _LINE),
    Design("basis", _BASIS, "B + x + g", _CURVE),
    Design("sites", _BASIS, "{sites} + B + x + g", _SITE | _CURVE, _SHARED),
    Design("slopes", "x + g", "{sites} + site:x + g", _SITE | _LINE, _SHARED | {"shared": "g"}),
    Design("weights", "x + g", "x + g", _WEIGHT | _LINE, {"weights": "weight"}),
    Design("cluster", "x + g", "x + g", _CLUSTER | _LINE, {"cluster": "cluster"}),
    Design(
        "all",
        _BASIS,
        "{sites} + B + x + g",
        _SITE | _CLUSTER | _WEIGHT | _CURVE,
        _SHARED | {"weights": "weight", "cluster": "cluster"},
    ),
)
UNPENALISED = (
    *ROBUST,
    Design("model", _BASIS, "B + x + g", _CURVE, _MODEL),
    Design("hc0", _BASIS, "B + x + g", _CURVE, {"vcov": "hc0"}),
)
SMOOTH = (
    Design("smooth", "s(w) + x + g", "s(w) + x + g", _CURVE, _MODEL, fixed_basis=False),
    Design(
        "smooth-sites",
        "s(w) + x + g",
        "{sites} + s(w) + x + g",
        _SITE | _CURVE,
        _SHARED,
        fixed_basis=False,
    ),
)
SURFACE = Design(
    "surface", "te(w, x) + g", "te(w, x) + g", _CURVE | {"x": c.MEASUREMENT}, _MODEL, False
)
MIXED = (
    Design("random-intercept", "x + g", "x + g + (1 | site)", _GROUPED, _RANDOM),
    Design("random-slope", "x + g", "x + g + (1 + x | site)", _GROUPED, _RANDOM | {"random": "x"}),
    Design(
        "random-basis", _BASIS, "B + x + g + (1 | site)", _GROUPED | {"w": c.MEASUREMENT}, _RANDOM
    ),
)
_TWO = {"a": c.GROUP, "b": c.SITE, "x": c.STANDARD_NUMBER}
GROUPED = tuple(
    Design(name, terms, terms, _TWO, _MODEL)
    for name, terms in {
        "nested": "x + (1 | b/a)",
        "crossed": "x + (1 | a) + (1 | b)",
        "crossed-slope": "x + (1 + x | a) + (1 | b)",
    }.items()
)
RISKS = (
    Design("none", "1", "1", {}),
    Design("plain", "x + g", "x + g", _LINE, _MODEL),
    Design("sites", "x", "{sites} + x", _SITE | {"x": c.NUMBER}, _SHARED | _MODEL),
)
SETS = (
    Design("plain", "x + g", "{sites} + x + g", _LINE | {"site": c.GROUP}, {"site": "site"}),
    Design("basis", _BASIS, "{sites} + B + x + g", _CURVE | {"site": c.GROUP}, {"site": "site"}),
)
_UNITS = _WEIGHT | _CLUSTER | {"stratum": c.SITE}
_DESIGN = {"weights": "weight", "cluster": "cluster", "strata": "stratum", "vcov": "hc0"}
SURVEYS = (
    Design("strata", "x + g", "x + g", _UNITS | _LINE, _DESIGN),
    Design("subset", "x", "x", _UNITS | _LINE, _DESIGN | {"subset": "g != 'L000'"}),
    Design("knots", "s(w, knots=4) + x", "N + x", _UNITS | _CURVE, _DESIGN),
)
IMPUTED = tuple(
    Design(name, terms, r_terms, roles, _MODEL | {"imputation": "copy"}, imputations=5)
    for name, terms, r_terms, roles in [
        ("imputed", "x + g", "x + g", _LINE),
        ("imputed-basis", _BASIS, "B + x + g", _CURVE),
    ]
)
_STANDARD = {"x": c.STANDARD_NUMBER}
RANKED = (
    Design("plain", "scale(x) + g", "scale(x) + g", _LINE, _MODEL),
    Design("basis", _BASIS, "B + x + g", _CURVE | _STANDARD, _MODEL),
    Design("sites", "x + g", "{sites} + x + g", _SITE | _LINE | _STANDARD, _SHARED | _MODEL),
)

RULES = (
    *(Rule(o, UNPENALISED, "sandwich") for o in (GAUSSIAN, BINOMIAL, TRIALS)),
    *(Rule(o, UNPENALISED, "sandwich") for o in (POISSON, GAMMA, NEGBIN)),
    *(Rule(o, ROBUST, "quantreg") for o in (MEDIAN, TAIL)),
    Rule(COX, UNPENALISED, "survival"),
    *(Rule(o, SMOOTH, "mgcv") for o in (GAUSSIAN, BINOMIAL, POISSON, NEGBIN, GAMMA)),
    # mgcv's sandwich leaves out the numbers of trials, and it has none for a Cox model.
    *(Rule(o, SMOOTH[:1], "mgcv") for o in (TRIALS, COX)),
    *(Rule(o, MIXED, "lme4") for o in (GAUSSIAN, most_likely(BINOMIAL))),
    *(Rule(most_likely(o), MIXED, "glmmTMB") for o in (NEGBIN, GAMMA)),
    *(Rule(o, (SURFACE,), "mgcv") for o in (GAUSSIAN, BINOMIAL, POISSON, NEGBIN, GAMMA, COX)),
    *(Rule(o, GROUPED, "lme4") for o in (GAUSSIAN, most_likely(BINOMIAL))),
    *(Rule(most_likely(o), GROUPED[:2], "glmmTMB") for o in (NEGBIN, GAMMA)),
    *(Rule(o, RISKS, "survival") for o in (SURVIVAL, INCIDENCE)),
    Rule(FINE_GRAY, (replace(ROBUST[0], options={"vcov": "hc0"}), UNPENALISED[-1]), "cmprsk"),
    Rule(MATCHED, SETS, "survival"),
    *(Rule(o, SURVEYS, "survey") for o in (GAUSSIAN, BINOMIAL, POISSON, COX)),
    *(Rule(o, IMPUTED, "mice") for o in (GAUSSIAN, BINOMIAL, COX)),
    Rule(ORDINAL, RANKED, "ordinal"),
    Rule(most_likely(ORDINAL), (MIXED[0], GROUPED[1]), "ordinal"),
)
