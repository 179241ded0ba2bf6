"""Analyses across sites that exchange only files, from which the coordinator gets only totals."""

from importlib.util import find_spec

from commoncurve.errors import CommonCurveError

if not all(map(find_spec, ("cryptography", "filelock", "opendp", "tomli_w"))):
    raise CommonCurveError("A study needs more packages: pip install 'commoncurve[study]'")

from commoncurve.study.coordinator import advance, init
from commoncurve.study.preparation import check, draft_codebook
from commoncurve.study.protocol.party import forget
from commoncurve.study.results import Status, status
from commoncurve.study.site import Response, respond
from commoncurve.study.watch import watch_replies, watch_requests

__all__ = [
    "Response",
    "Status",
    "advance",
    "check",
    "draft_codebook",
    "forget",
    "init",
    "respond",
    "status",
    "watch_replies",
    "watch_requests",
]
