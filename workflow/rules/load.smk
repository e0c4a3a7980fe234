load = pipeline.study("load")


# Sends traffic to a server. A shard is one variant of an entry.
rule load_measure:
    input:
        job=load.measure_job,
        trace_and_launched_files=load.user_files,
    output:
        receipt=update(OUT / "jobs/load/{shard}.json"),
    log:
        OUT / "logs/load/{shard}.log",
    conda:
        "../../environment.yml"
    threads: load.threads
    resources:
        **load.resources,
    shell:
        'python "$INFERSWEEP_SCRIPTS/measure.py" {input.job:q} {resources.attempt}'


# Also writes load/<name>/, with each point's requests.
rule load_table:
    input:
        job=load.table_job,
        receipts=load.receipts,
    output:
        table=report(update(OUT / "tables/load.csv"), "../report/load.rst", load.category),
        capacity=report(update(OUT / "tables/load_capacity.csv"), "../report/load.rst", load.category),
        rows=update(OUT / "jobs/load/rows.jsonl"),
        manifest=update(OUT / "jobs/load/table.manifest"),
    log:
        OUT / "logs/load_table.log",
    localrule: True
    conda:
        "../../environment.yml"
    shell:
        'python "$INFERSWEEP_SCRIPTS/tabulate_study.py" {input.job:q} 2>&1 | tee {log:q}'


# Writes plots/load/.
rule load_plots:
    input:
        job=load.plots_job,
        table=rules.load_table.output.manifest,
    output:
        figures=report(
            directory(OUT / "jobs/load/figures"), "../report/load.rst", load.category, patterns=["{plot}.png"]
        ),
        manifest=update(OUT / "jobs/load/plots.manifest"),
    log:
        OUT / "logs/load_plots.log",
    localrule: True
    conda:
        "../../environment.yml"
    shell:
        'python "$INFERSWEEP_SCRIPTS/plot_study.py" {input.job:q} 2>&1 | tee {log:q}'
