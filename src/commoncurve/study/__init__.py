"""A fit across sites that exchange only files, from which the coordinator gets only totals."""

from commoncurve.study.coordinator import Status, advance, init, status
from commoncurve.study.site import Response, guarded_rows, respond
from commoncurve.study.watch import watch_replies, watch_requests

__all__ = [
    "Response",
    "Status",
    "advance",
    "guarded_rows",
    "init",
    "respond",
    "status",
    "watch_replies",
    "watch_requests",
]
