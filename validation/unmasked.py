"""A study's exchange in memory: the same guards and sums, with no files and no masks."""

from collections.abc import Mapping
from dataclasses import replace

import pandas as pd
from threadpoolctl import threadpool_limits

import commoncurve as cc
from commoncurve.data.schema import resolve_schema
from commoncurve.data.sources import open_source
from commoncurve.data.whole import load_sites
from commoncurve.engine.messages.totals import Totals
from commoncurve.model.options import make_options
from commoncurve.run.dispatch import methods
from commoncurve.study import packing
from commoncurve.study.agreement import agree
from commoncurve.study.checks import Checker
from commoncurve.study.flattening import with_flattening
from commoncurve.study.guard import DeclinedError, Guard
from commoncurve.study.letters import Reply
from commoncurve.study.release import opening, release, survey
from commoncurve.study.rounds import last_message


def study(formula: str, data: Mapping[str, pd.DataFrame], **given: object) -> tuple[cc.Fit, int]:
    """The fit, and the rounds that it took."""
    options, source = make_options(formula, **given), open_source(data)
    sites = load_sites(source.parts, replace(resolve_schema(source, options), ranges=()))
    guard, exchange = Guard(options), methods.estimator(options, few_rounds=True)
    request, rows, firsts = next(exchange), {}, {}
    for name, site in sites.items():
        try:
            rows[name] = guard.admit(site.chunk, len(sites))
        except DeclinedError:
            continue
        first = opening(options, site.chunk, rows[name], key="")
        message = survey(request, rows[name], ())
        firsts[name] = Reply(
            study="", site=name, round=1, request="", opening=first, message=message
        )
    (reply, agreement), rounds = agree(options, firsts, firsts), 1
    with threadpool_limits(1):
        while True:
            try:
                request = exchange.send(reply)
            except StopIteration as finished:
                estimate = with_flattening(finished.value, [*firsts.values()], agreement)
                return cc.Fit(estimate), rounds
            found = {
                name: release(Checker(name), guard, sites[name], rows[name], request, agreement)
                for name in request.names
            }
            vector = sum(packing.pack(own.totals) for own in found.values())
            parts = packing.unpack(vector, packing.shapes_of(found[request.names[0]].totals))
            if "errors" in parts:
                reply = last_message(parts, {name: own.table for name, own in found.items()})
            else:
                reply = Totals(names=request.names, working=parts["working"])
            rounds += 1
