quantize = pipeline.study("quantize")


# Scores a model's layers, chooses a recipe for each, and tests and saves that plan. A shard is one entry.
rule quantize_measure:
    input:
        job=quantize.measure_job,
        text=quantize.user_files,
        timings=branch(quantize.reads_rows, then=OUT / "jobs/matmul/rows.jsonl"),
    output:
        receipt=update(OUT / "jobs/quantize/{shard}.json"),
    log:
        OUT / "logs/quantize/{shard}.log",
    conda:
        "../../environment.yml"
    threads: quantize.threads
    resources:
        **quantize.resources,
    shell:
        'python "$INFERSWEEP_SCRIPTS/measure.py" {input.job:q} {resources.attempt}'


# Also writes quantize/<name>/, with the layers' table and the model.
rule quantize_table:
    input:
        job=quantize.table_job,
        receipts=quantize.receipts,
    output:
        table=report(update(OUT / "tables/quantize.csv"), "../report/quantize.rst", quantize.category),
        manifest=update(OUT / "jobs/quantize/table.manifest"),
    log:
        OUT / "logs/quantize_table.log",
    localrule: True
    conda:
        "../../environment.yml"
    shell:
        'python "$INFERSWEEP_SCRIPTS/tabulate_study.py" {input.job:q} 2>&1 | tee {log:q}'


# Writes plots/quantize/.
rule quantize_plots:
    input:
        job=quantize.plots_job,
        table=rules.quantize_table.output.manifest,
    output:
        figures=report(
            directory(OUT / "jobs/quantize/figures"),
            "../report/quantize.rst",
            quantize.category,
            patterns=["{plot}.png"],
        ),
        manifest=update(OUT / "jobs/quantize/plots.manifest"),
    log:
        OUT / "logs/quantize_plots.log",
    localrule: True
    conda:
        "../../environment.yml"
    shell:
        'python "$INFERSWEEP_SCRIPTS/plot_study.py" {input.job:q} 2>&1 | tee {log:q}'
