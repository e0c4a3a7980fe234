use rule matmul_measure as memory_measure with:
    output:
        pipeline.out / "jobs/memory/{shard}.json",
    log:
        pipeline.out / "logs/memory/{shard}.log",
