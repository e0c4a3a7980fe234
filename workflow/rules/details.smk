# Lets a plot or an entry's file be a target, or the input of another workflow's rule. Which of them exist depends on
# the results, so a study's own rule writes them all, and this one checks for the one that was asked for.
rule detail:
    input:
        manifest=pipeline.manifest_of_detail,
    output:
        update(OUT / "{detail}"),
    log:
        OUT / "logs/details/{detail}.log",
    wildcard_constraints:
        detail=pipeline.detail_pattern(),
    retries: 0
    localrule: True
    conda:
        "../../environment.yml"
    shell:
        'python "$INFERSWEEP_SCRIPTS/find_detail.py" {output:q} {input.manifest:q} 2>&1 | tee {log:q}'
