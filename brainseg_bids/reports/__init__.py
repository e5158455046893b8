"""The HTML reports, built from the derivatives alone."""

from brainseg_bids.reports.participant import write_participant_report, write_single_report

__all__ = ["write_participant_report", "write_single_report"]
