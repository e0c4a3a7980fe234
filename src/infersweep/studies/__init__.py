"""The studies. Each is a package with the same parts:

- `config`: its section of the config;
- `cases`: `expand(section, machine)`, which imports nothing heavy;
- `run`: `open_session(setup, workspace)`, which runs in the worker;
- `table`: `write(results, output_dir)`, `OUTPUTS` (patterns of all that it writes) and `findings(results)`;
- `plots`: `draw(results, folder)`.
"""

import importlib
from types import ModuleType
from typing import Literal

NAMES = ("matmul",)


def part(study: str, name: Literal["cases", "table", "plots"]) -> ModuleType:
    return importlib.import_module(f"infersweep.studies.{study}.{name}")
