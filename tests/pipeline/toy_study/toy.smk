toy = pipeline.study("toy")


# Counts words. One shard has all the texts.
rule toy_measure:
    input:
        job=toy.measure_job,
    output:
        receipt=update(OUT / "jobs/toy/{shard}.json"),
    log:
        OUT / "logs/toy/{shard}.log",
    conda:
        "../../environment.yml"
    threads: toy.threads
    resources:
        **toy.resources,
    shell:
        'python "$INFERSWEEP_SCRIPTS/measure.py" {input.job:q} {resources.attempt}'


rule toy_table:
    input:
        job=toy.table_job,
        receipts=toy.receipts,
    output:
        table=report(update(OUT / "tables/toy.csv"), category=toy.category),
        manifest=update(OUT / "jobs/toy/table.manifest"),
    log:
        OUT / "logs/toy_table.log",
    localrule: True
    conda:
        "../../environment.yml"
    shell:
        'python "$INFERSWEEP_SCRIPTS/tabulate_study.py" {input.job:q} 2>&1 | tee {log:q}'


# Writes plots/toy/.
rule toy_plots:
    input:
        job=toy.plots_job,
        table=rules.toy_table.output.manifest,
    output:
        figures=report(
            directory(OUT / "jobs/toy/figures"), category=toy.category, patterns=["{plot}.png"]
        ),
        manifest=update(OUT / "jobs/toy/plots.manifest"),
    log:
        OUT / "logs/toy_plots.log",
    localrule: True
    conda:
        "../../environment.yml"
    shell:
        'python "$INFERSWEEP_SCRIPTS/plot_study.py" {input.job:q} 2>&1 | tee {log:q}'
