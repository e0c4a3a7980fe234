# infersweep: config -> cases -> records -> tables -> plots and the report. docs/pipeline.md draws the rules.
import sys

# In a checkout, run the code beside this file and not an installed copy.
sys.path.insert(0, f"{workflow.current_basedir}/src")

from infersweep.orchestration.snakemake.pipeline import Pipeline

pipeline = Pipeline(workflow, config, str(workflow.current_basedir))
OUT = pipeline.out


report: "workflow/report/workflow.rst"


# Each study measures its shards, then writes its tables, then draws its plots.
for study in pipeline.known_studies:

    include: f"workflow/rules/{study}.smk"


include: "workflow/rules/report.smk"
include: "workflow/rules/details.smk"


rule all:
    default_target: True
    input:
        rules.results.output,
        # A workflow that imports this one takes these inputs as the list of what it makes.
        branch(pipeline.invocation.is_module, then=[OUT / table for table in pipeline.table_files]),
        rules.verdict.output,


onstart:
    pipeline.hooks.start()
