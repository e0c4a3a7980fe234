"""LLM inference measurements that say how sure they are.

The config, the commands and the output files are the public interface. The public Python names are the two below.
"""

from pathlib import Path

__version__ = "0.1.0"

_PACKAGE = Path(__file__).resolve().parent
_INSTALLED = _PACKAGE / "pipeline" / "Snakefile"
SNAKEFILE = str(_INSTALLED if _INSTALLED.exists() else _PACKAGE.parents[1] / "Snakefile")
"""For Snakemake's `module` directive."""
