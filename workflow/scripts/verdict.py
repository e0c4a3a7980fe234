"""Exits with 1 if any case failed."""

from infersweep.jobs import run_saved, verdict
from infersweep.plan import ReportJob

if __name__ == "__main__":
    run_saved(verdict, ReportJob)
