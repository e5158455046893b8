"""Joint analysis of several scans of one subject: change over visits, and averaged runs."""

from brainseg_bids.longitudinal.runs import RunAverage, average_runs
from brainseg_bids.longitudinal.subject import measure_visits
from brainseg_bids.longitudinal.visits import SubjectResult, Visit, VisitResult

__all__ = ["RunAverage", "SubjectResult", "Visit", "VisitResult", "average_runs", "measure_visits"]
