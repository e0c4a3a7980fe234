use rule matmul_measure as opdumps_measure with:
    output:
        pipeline.out / "jobs/opdumps/{shard}.json",
    log:
        pipeline.out / "logs/opdumps/{shard}.log",
