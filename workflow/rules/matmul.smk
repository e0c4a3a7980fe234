matmul = pipeline.study("matmul")


# Times each recipe against the baseline. A shard is one device and one class of sizes.
rule matmul_measure:
    input:
        job=matmul.measure_job,
    output:
        receipt=update(OUT / "jobs/matmul/{shard}.json"),
    log:
        OUT / "logs/matmul/{shard}.log",
    conda:
        "../../environment.yml"
    threads: matmul.threads
    resources:
        **matmul.resources,
    shell:
        'python "$INFERSWEEP_SCRIPTS/measure.py" {input.job:q} {resources.attempt}'


# Also writes matmul/<name>/, with the profiles.
rule matmul_table:
    input:
        job=matmul.table_job,
        receipts=matmul.receipts,
    output:
        table=report(update(OUT / "tables/matmul.csv"), "../report/matmul.rst", matmul.category),
        by_shape=update(OUT / "tables/matmul_by_shape.csv"),
        by_recipe=update(OUT / "tables/matmul_by_recipe.csv"),
        by_model_type=update(OUT / "tables/matmul_by_model_type.csv"),
        rows=update(OUT / "jobs/matmul/rows.jsonl"),
        manifest=update(OUT / "jobs/matmul/table.manifest"),
    log:
        OUT / "logs/matmul_table.log",
    localrule: True
    conda:
        "../../environment.yml"
    shell:
        'python "$INFERSWEEP_SCRIPTS/tabulate_study.py" {input.job:q} 2>&1 | tee {log:q}'


# Writes plots/matmul/.
rule matmul_plots:
    input:
        job=matmul.plots_job,
        table=rules.matmul_table.output.manifest,
    output:
        figures=report(
            directory(OUT / "jobs/matmul/figures"), "../report/matmul.rst", matmul.category, patterns=["{plot}.png"]
        ),
        manifest=update(OUT / "jobs/matmul/plots.manifest"),
    log:
        OUT / "logs/matmul_plots.log",
    localrule: True
    conda:
        "../../environment.yml"
    shell:
        'python "$INFERSWEEP_SCRIPTS/plot_study.py" {input.job:q} 2>&1 | tee {log:q}'
