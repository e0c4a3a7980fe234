"""Runs one shard's cases in a supervised worker."""

from infersweep.orchestration.launcher import run_job

if __name__ == "__main__":
    run_job("measure")
