generate = pipeline.study("generate")


# Runs a whole model under each recipe. A shard is one entry.
rule generate_measure:
    input:
        job=generate.measure_job,
        text=generate.user_files,
    output:
        receipt=update(OUT / "jobs/generate/{shard}.json"),
    log:
        OUT / "logs/generate/{shard}.log",
    conda:
        "../../environment.yml"
    threads: generate.threads
    resources:
        **generate.resources,
    shell:
        'python "$INFERSWEEP_SCRIPTS/measure.py" {input.job:q} {resources.attempt}'


rule generate_table:
    input:
        job=generate.table_job,
        receipts=generate.receipts,
    output:
        table=report(update(OUT / "tables/generate.csv"), "../report/generate.rst", generate.category),
        rows=update(OUT / "jobs/generate/rows.jsonl"),
        manifest=update(OUT / "jobs/generate/table.manifest"),
    log:
        OUT / "logs/generate_table.log",
    localrule: True
    conda:
        "../../environment.yml"
    shell:
        'python "$INFERSWEEP_SCRIPTS/tabulate_study.py" {input.job:q} 2>&1 | tee {log:q}'


# Writes plots/generate/.
rule generate_plots:
    input:
        job=generate.plots_job,
        table=rules.generate_table.output.manifest,
    output:
        figures=report(
            directory(OUT / "jobs/generate/figures"),
            "../report/generate.rst",
            generate.category,
            patterns=["{plot}.png"],
        ),
        manifest=update(OUT / "jobs/generate/plots.manifest"),
    log:
        OUT / "logs/generate_plots.log",
    localrule: True
    conda:
        "../../environment.yml"
    shell:
        'python "$INFERSWEEP_SCRIPTS/plot_study.py" {input.job:q} 2>&1 | tee {log:q}'
