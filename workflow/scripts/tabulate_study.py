"""Writes one study's tables."""

from infersweep.jobs import run_saved, tabulate
from infersweep.plan import StudyJob

if __name__ == "__main__":
    run_saved(tabulate, StudyJob)
