"""Exits with 1 if any case failed."""

from infersweep.orchestration.launcher import run_job

if __name__ == "__main__":
    run_job("verdict")
