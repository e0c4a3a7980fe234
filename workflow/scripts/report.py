"""Writes results.csv, the resolved config and the summary."""

from infersweep.jobs import report, run_saved
from infersweep.plan import ReportJob

if __name__ == "__main__":
    run_saved(report, ReportJob)
