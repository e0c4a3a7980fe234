# infersweep: config -> cases -> records -> tables -> plots and results.csv. See docs/pipeline.md.
import sys

# In a checkout, run the code beside this file and not an installed copy.
sys.path.insert(0, f"{workflow.current_basedir}/src")

from infersweep.orchestration.snakemake.pipeline import Pipeline

pipeline = Pipeline(workflow, config, str(workflow.current_basedir))


report: "workflow/report/workflow.rst"


include: "workflow/rules/study.smk"
include: "workflow/rules/matmul.smk"
include: "workflow/rules/serving.smk"
include: "workflow/rules/opdumps.smk"
include: "workflow/rules/memory.smk"
include: "workflow/rules/generate.smk"
include: "workflow/rules/leaderboard.smk"
include: "workflow/rules/report.smk"


rule all:
    default_target: True
    input:
        pipeline.products(),
        pipeline.report.stamp("verdict"),
