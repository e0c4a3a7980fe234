memory = pipeline.study("memory")


# Sizes deployments. One shard has those on stated cards, and one those on this host's.
rule memory_measure:
    input:
        job=memory.measure_job,
        model_configs=memory.user_files,
    output:
        receipt=update(OUT / "jobs/memory/{shard}.json"),
    log:
        OUT / "logs/memory/{shard}.log",
    conda:
        "../../environment.yml"
    threads: memory.threads
    resources:
        **memory.resources,
    shell:
        'python "$INFERSWEEP_SCRIPTS/measure.py" {input.job:q} {resources.attempt}'


# Also writes memory/<name>/settings.json.
rule memory_table:
    input:
        job=memory.table_job,
        receipts=memory.receipts,
    output:
        table=report(update(OUT / "tables/memory.csv"), "../report/memory.rst", memory.category),
        rows=update(OUT / "jobs/memory/rows.jsonl"),
        manifest=update(OUT / "jobs/memory/table.manifest"),
    log:
        OUT / "logs/memory_table.log",
    localrule: True
    conda:
        "../../environment.yml"
    shell:
        'python "$INFERSWEEP_SCRIPTS/tabulate_study.py" {input.job:q} 2>&1 | tee {log:q}'


# Writes plots/memory/.
rule memory_plots:
    input:
        job=memory.plots_job,
        table=rules.memory_table.output.manifest,
    output:
        figures=report(
            directory(OUT / "jobs/memory/figures"), "../report/memory.rst", memory.category, patterns=["{plot}.png"]
        ),
        manifest=update(OUT / "jobs/memory/plots.manifest"),
    log:
        OUT / "logs/memory_plots.log",
    localrule: True
    conda:
        "../../environment.yml"
    shell:
        'python "$INFERSWEEP_SCRIPTS/plot_study.py" {input.job:q} 2>&1 | tee {log:q}'
