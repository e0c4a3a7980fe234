"""Runs one shard's cases in a supervised worker."""

from infersweep.core.supervisor import ShardJob, run_shard
from infersweep.jobs import run_saved

if __name__ == "__main__":
    run_saved(run_shard, ShardJob)
