leaderboard = pipeline.study("leaderboard")


# Reads published runs. One shard has all the files.
rule leaderboard_measure:
    input:
        job=leaderboard.measure_job,
        sources=leaderboard.user_files,
    output:
        receipt=update(OUT / "jobs/leaderboard/{shard}.json"),
    log:
        OUT / "logs/leaderboard/{shard}.log",
    conda:
        "../../environment.yml"
    threads: leaderboard.threads
    resources:
        **leaderboard.resources,
    shell:
        'python "$INFERSWEEP_SCRIPTS/measure.py" {input.job:q} {resources.attempt}'


# Ranks them together with the generate and load studies' runs.
rule leaderboard_table:
    input:
        job=leaderboard.table_job,
        receipts=leaderboard.receipts,
        own_runs=branch("generate" in pipeline.studies, then=OUT / "jobs/generate/rows.jsonl"),
        own_load_tests=branch("load" in pipeline.studies, then=OUT / "jobs/load/rows.jsonl"),
    output:
        table=report(update(OUT / "tables/leaderboard.csv"), "../report/leaderboard.rst", leaderboard.category),
        failures=update(OUT / "tables/leaderboard_failures.csv"),
        speedups=update(OUT / "tables/leaderboard_speedups.csv"),
        manifest=update(OUT / "jobs/leaderboard/table.manifest"),
    log:
        OUT / "logs/leaderboard_table.log",
    localrule: True
    conda:
        "../../environment.yml"
    shell:
        'python "$INFERSWEEP_SCRIPTS/tabulate_study.py" {input.job:q} 2>&1 | tee {log:q}'


# Writes plots/leaderboard/.
rule leaderboard_plots:
    input:
        job=leaderboard.plots_job,
        table=rules.leaderboard_table.output.manifest,
    output:
        figures=report(
            directory(OUT / "jobs/leaderboard/figures"),
            "../report/leaderboard.rst",
            leaderboard.category,
            patterns=["{plot}.png"],
        ),
        manifest=update(OUT / "jobs/leaderboard/plots.manifest"),
    log:
        OUT / "logs/leaderboard_plots.log",
    localrule: True
    conda:
        "../../environment.yml"
    shell:
        'python "$INFERSWEEP_SCRIPTS/plot_study.py" {input.job:q} 2>&1 | tee {log:q}'
