"""Writes one study's tables."""

from infersweep.orchestration.launcher import run_job

if __name__ == "__main__":
    run_job("tabulate")
