"""Draws one study's plots."""

from infersweep.jobs import plot, run_saved
from infersweep.plan import StudyJob

if __name__ == "__main__":
    run_saved(plot, StudyJob)
