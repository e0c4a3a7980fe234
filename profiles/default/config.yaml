# Snakemake applies this profile by itself, and its keys win over those of --profile. So it sets no resources.
keep-going: true
# After a kill, the same command resumes. infersweep locks the output folder in a way that dies with the process.
nolock: true
rerun-incomplete: true
scheduler: greedy
# infersweep decides from contents whether a job is due, and then writes the job's file anew.
rerun-triggers: mtime
quiet: [host]
