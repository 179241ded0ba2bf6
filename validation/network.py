"""A study's analyses in one process, with no files or masks, for simulations of thousands."""

from contextlib import contextmanager
from unittest import mock

import numpy as np

from commoncurve.engine.messages.exchange import carried
from commoncurve.engine.messages.stacks import for_sites
from commoncurve.errors import CommonCurveError
from commoncurve.result import Fit
from commoncurve.study import analyses
from commoncurve.study.plans.extract import own_source, read_extract
from commoncurve.study.plans.plan import make_plan
from commoncurve.study.private import noise
from commoncurve.study.rounds import Job, Sums


@contextmanager
def seeded_noise(seed, factor=1.0):
    """Draw the noise from NumPy, which is far quicker and can be repeated, times a `factor`."""
    random = np.random.default_rng([seed, 8])

    def draw(total, sd):
        drawn = random.normal(0, factor * sd * noise.UNIT, total.shape)
        return total + drawn.round().astype(np.int64)

    with mock.patch.object(noise, "draw", draw):
        yield


class Site:
    """One site's side of one analysis. `answers` has each request with its answer."""

    def __init__(self, plan, name, site, rows, sites):
        self.plan, self.name, self.sites = plan, name, sites
        self.extract = read_extract(plan, site, own_source(rows, None), None)
        self.spent, self.kept, self.answers = {}, {}, []

    def answer(self, ask):
        if self.name in analyses.unmasked(self.plan) and ask.names:
            ask = for_sites(ask, [self.extract.site])
        purses = analyses.purses(self.plan, self.name, self.sites, self.spent)
        job = Job(self.plan, self.name, self.extract, self.sites, purses, self.kept, True)
        found = analyses.answer(ask, job)
        self.spent, self.kept = {name: purse.spent for name, purse in purses.items()}, found.kept
        self.answers.append((ask, found))
        return found


def run_analysis(plan, name, data):
    """The results of one analysis, and its sites."""
    sites = {site: Site(plan, name, site, rows, len(data)) for site, rows in data.items()}
    results = led(plan, name, sites)
    for found in results.values():
        if isinstance(found, CommonCurveError):
            raise found
    return results, sites


def led(plan, name, sites):
    """Run one analysis to its end, which may be an error."""

    def carry(ask):
        answers = {site: sites[site].answer(ask) for site in ask.names or sites}
        masked = [answer.masked for answer in answers.values()]
        return Sums(
            names=[*answers],
            total={key: sum(np.asarray(each[key], float) for each in masked) for key in masked[0]},
            clear={site: answer.clear for site, answer in answers.items()},
            messages=[answer.message for answer in answers.values() if answer.message],
        )

    with np.errstate(all="ignore"):
        try:
            return carried(analyses.lead(plan, name, [*sites]), carry)
        except CommonCurveError as error:
            return {name: error}


def run(given, data, codebook=None, exact=False, epsilon=None, **options):
    """Every result of a formula or a plan, by name: a `Fit` or a table. A failure is raised."""
    plan, results = make_plan(given, codebook, epsilon, exact, options), {}
    analyses.check_plan(plan)
    for name in analyses.exchanges(plan):
        results |= run_analysis(plan, name, data)[0]
    return {name: Fit(found) if name in plan.models else found for name, found in results.items()}
