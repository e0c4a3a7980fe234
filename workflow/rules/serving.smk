use rule matmul_measure as serving_measure with:
    output:
        pipeline.out / "jobs/serving/{shard}.json",
    log:
        pipeline.out / "logs/serving/{shard}.log",
