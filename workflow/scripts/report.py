"""Writes results.csv, the resolved config and the summary."""

from infersweep.orchestration.launcher import run_job

if __name__ == "__main__":
    run_job("report")
