"""A fit across sites that exchange only files, each of which a person can read first."""

from commoncurve.study.coordinator import Status, advance, init, status
from commoncurve.study.site import Response, guarded_rows, respond

__all__ = ["Response", "Status", "advance", "guarded_rows", "init", "respond", "status"]
