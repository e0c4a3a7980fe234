"""Draws one study's plots."""

from infersweep.orchestration.launcher import run_job

if __name__ == "__main__":
    run_job("plot")
