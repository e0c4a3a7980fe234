rule matmul_measure:
    output:
        pipeline.out / "jobs/matmul/{shard}.json",
    log:
        pipeline.out / "logs/matmul/{shard}.log",
    conda:
        "../../environment.yml"
    threads: pipeline.shard_threads
    params:
        script=pipeline.script("measure"),
        job=pipeline.job_file("{shard}"),
    shell:
        "python {params.script:q} {params.job:q}"
