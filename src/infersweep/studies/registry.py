"""The one list of studies. The config, the plan, the Snakefile, the report and `compare` all take it from here."""

import graphlib
import importlib

from infersweep.studies.study import AnyStudy

# Each module defines STUDY, and has its rules in workflow/rules/<name>.smk. Results are shown in this order.
_MODULES = (
    "infersweep.studies.matmul.study",
    "infersweep.studies.serving.study",
    "infersweep.studies.load.study",
    "infersweep.studies.capacity.study",
    "infersweep.studies.opdumps.study",
    "infersweep.studies.memory.study",
    "infersweep.studies.generate.study",
    "infersweep.studies.quantize.study",
    "infersweep.studies.leaderboard.study",
)

_FOUND: list[AnyStudy] = [importlib.import_module(module).STUDY for module in _MODULES]
STUDIES = {study.name: study for study in _FOUND}
WORKING_ORDER = [*graphlib.TopologicalSorter({study.name: study.reads for study in _FOUND}).static_order()]
"""Each study after those that it reads."""
