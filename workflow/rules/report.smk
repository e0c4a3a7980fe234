# `update` keeps Snakemake from deleting an output that the user may have edited. The job moves such a file aside.
rule results:
    input:
        job=pipeline.report_job,
        tables=[OUT / table for table in pipeline.table_files],
        plots=[OUT / "jobs" / study / "plots.manifest" for study in pipeline.studies],
    output:
        results=report(update(OUT / "results.csv"), "../report/results.rst", pipeline.category("All studies")),
        page=report(update(OUT / "report.html"), "../report/page.rst", pipeline.category("All studies")),
        summary=update(OUT / "summary.txt"),
        findings=update(OUT / "findings.txt"),
        config=update(OUT / "config.resolved.yaml"),
        advice_and_comparison=[update(OUT / name) for name in pipeline.decision_files],
        manifest=update(OUT / "jobs/report/report.manifest"),
    log:
        OUT / "logs/results.log",
    localrule: True
    conda:
        "../../environment.yml"
    shell:
        'python "$INFERSWEEP_SCRIPTS/report.py" {input.job:q} 2>&1 | tee {log:q}'


# Fails the run if a case, a gate or the comparison failed. It comes last, so that a failure costs no table or plot.
rule verdict:
    input:
        job=pipeline.report_job,
        results=rules.results.output.manifest,
    output:
        OUT / "jobs/report/passed",
    log:
        OUT / "logs/verdict.log",
    retries: 0
    localrule: True
    conda:
        "../../environment.yml"
    shell:
        'python "$INFERSWEEP_SCRIPTS/verdict.py" {output:q} >{log:q} 2>&1'
