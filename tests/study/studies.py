"""Small studies for the tests, and ways to open and forge their messages."""

import multiprocessing
from dataclasses import replace
from functools import reduce

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import commoncurve as cc
from commoncurve.data.schema import resolve_schema
from commoncurve.data.sources import open_source
from commoncurve.data.whole import load_sites
from commoncurve.dispatch import methods
from commoncurve.dispatch.answers import answer_part, merge
from commoncurve.dispatch.answers import finish as complete
from commoncurve.model.options import make_options
from commoncurve.protocol.stacks import for_sites
from commoncurve.study.checks import Checker
from commoncurve.study.folder import Folder
from commoncurve.study.guard import DeclinedError, Guard
from commoncurve.study.letters import Reply, Request, seal, unseal
from commoncurve.study.release import Guarded, release

FORMULA = "y ~ s(w) + x + sex"


def hospital(seed, rows=60, family="gaussian"):
    rng = np.random.default_rng(seed)
    w, x, sex = rng.uniform(20, 80, rows), rng.normal(size=rows), rng.choice(["F", "M"], rows)
    eta = np.sin(w / 10) + 0.5 * x + 0.4 * (sex == "M")
    y = {
        "gaussian": eta + rng.normal(size=rows),
        "binomial": 1.0 * (rng.random(rows) < 1 / (1 + np.exp(-eta))),
        "poisson": 1.0 * rng.poisson(np.exp(eta)),
    }[family]
    return pd.DataFrame({"y": y, "w": w, "x": x, "sex": sex})


def hospitals(rows=60, family="gaussian", names=("north", "south", "east")):
    return {name: hospital(seed, rows, family) for seed, name in enumerate(names)}


def answer(study, data, **given):
    """Every site that is waited for answers."""
    waiting = cc.study.status(study).waiting
    return {s: cc.study.respond(study, data[s], site=s, **given) for s in waiting if s in data}


def reach(study, data, number, formula=FORMULA, **options):
    """Start a study and bring it to the opening of a round."""
    status = cc.study.init(study, formula, sites=list(data), **options)
    while status.round < number:
        answer(study, data, allow_scores=True)
        status = cc.study.advance(study)


def finish(study, data, **given):
    for _ in range(30):
        answer(study, data, **given)
        if (status := cc.study.advance(study)).done:
            return cc.load(status.fit)
    raise AssertionError("The study did not end.")


def run(study, data, formula=FORMULA, **options):
    cc.study.init(study, formula, sites=list(data), **options)
    return finish(study, data, allow_scores="sparse" in options)


def pooled(study, data, formula=FORMULA, **options):
    """The ordinary fit to the rows that the study used."""
    rows = {site: cc.study.guarded_rows(study, table, site=site) for site, table in data.items()}
    return cc.fit(formula, {site: table for site, table in rows.items() if len(table)}, **options)


def request(study, site, number):
    return unseal(Folder(study).request(site, number).read_bytes(), Request, "")


def reply(study, site, number):
    return unseal(Folder(study).reply(site, number).read_bytes(), Reply, "")


def forge(study, letter):
    """Write a letter with a valid checksum."""
    place = Folder(study).request if isinstance(letter, Request) else Folder(study).reply
    place(letter.site, letter.round).write_bytes(seal(letter, []))


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def curves(fit):
    return pd.concat([fit.curve(smooth=smooth) for smooth in fit.smooths])


def assert_same(one, other, columns=("estimate", "se", "lower", "upper"), tolerance=1e-8):
    for table in (curves, lambda fit: fit.coefficients().dropna(subset="estimate")):
        found, expected = (table(fit)[list(columns)].to_numpy() for fit in (one, other))
        np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance)


def in_memory(data, formula=FORMULA, guarded=True, **given):
    """The same exchange with no files. Returns the fit, and each site's (request, reply) pairs.

    Without `guarded`, sites answer from their raw rows.
    """
    options = make_options(formula, **given)
    source = open_source(data)
    schema = replace(resolve_schema(source, options), ranges=())
    sites, guard, seen = load_sites(source.parts, schema), Guard(options), {}
    for seed, (name, site) in enumerate(list(sites.items()) if guarded else ()):
        try:
            verdict = guard.judge(site.chunk)
        except DeclinedError:
            del sites[name]
            continue
        chunk = guard.group(site.chunk.take(verdict.kept(len(site.chunk))))
        sites[name] = Guarded(guard, replace(site, chunk=chunk), (), verdict.exact, True, seed)

    def carry(asked):
        for name in asked.names or sites:
            own = for_sites(asked, [name]) if asked.names else asked
            if guarded:
                answered = release(Checker(name), own, sites[name])[0]
            else:
                answered = complete(own, answer_part(own, [sites[name].chunk]))
            seen.setdefault(name, []).append((own, answered))
        return reduce(merge, (seen[name][-1][1] for name in asked.names or sites))

    with threadpool_limits(1):
        return cc.Fit(methods.run(options, carry)), seen


def in_child(step):
    """Run a step in a process of its own, and return its exit code."""
    child = multiprocessing.get_context("fork").Process(target=step)
    child.start()
    child.join()
    return child.exitcode
