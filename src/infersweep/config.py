"""The whole config. These models are the one source of defaults, schema and reference."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, field_validator

from infersweep import studies
from infersweep.advice.config import Advise
from infersweep.compare.config import Compare
from infersweep.errors import InputError
from infersweep.inputs.schema import Name, Section, as_list, require_unique_names, validate
from infersweep.inputs.yaml_files import read_yaml
from infersweep.studies.generate.config import GenerateEntry
from infersweep.studies.leaderboard.config import Leaderboard
from infersweep.studies.matmul.config import Matmul
from infersweep.studies.memory.config import MemoryEntry
from infersweep.studies.opdumps.config import DumpEntry
from infersweep.studies.serving.config import ServingEntry


def _uniquely_named(entries: list[Any]) -> list[Any]:
    require_unique_names(entry.name for entry in entries)
    return entries


class Config(Section):
    output_dir: Path = Path("results")
    """Where everything is written. A relative path starts at the working directory."""
    machine: Name = "local"
    """A label stored with every row. Each label has its own measurements."""
    matmul: Matmul | None = None
    """Quantized and sparse matmuls. Its keys may stand at top level instead, as in torchao's files."""

    serving: Annotated[list[ServingEntry], BeforeValidator(as_list), AfterValidator(_uniquely_named)] | None = None
    """Sweeps of OpenAI-compatible servers."""

    opdumps: Annotated[list[DumpEntry], BeforeValidator(as_list), AfterValidator(_uniquely_named)] | None = None
    """Tenstorrent profiler dumps."""

    memory: Annotated[list[MemoryEntry], BeforeValidator(as_list), AfterValidator(_uniquely_named)] | None = None
    """Memory bounds of models on cards."""

    generate: Annotated[list[GenerateEntry], BeforeValidator(as_list), AfterValidator(_uniquely_named)] | None = None
    """Speed, memory and quality of whole models under each recipe. Their rows join the leaderboard."""

    leaderboard: Leaderboard | None = None
    """Published runs, ranked on one board."""

    advise: Advise | None = None
    """A workload and its limits, for sizing advice from the serving and matmul tables."""

    compare: Compare | None = None
    """Checks this run against an earlier one."""

    @field_validator("output_dir")
    @classmethod
    def _usable_by_snakemake(cls, path: Path) -> Path:
        path = path.expanduser()
        if set(str(path)) & set("{}\n\0"):
            raise ValueError(f"Snakemake cannot use {str(path)!r}. Choose a path without braces or line breaks")
        if path.exists() and not path.is_dir():
            raise ValueError(f"{str(path)!r} is a file. Choose a folder")
        return path

    @property
    def sections(self) -> dict[str, Any]:
        given = {name: section for name in studies.NAMES if (section := getattr(self, name))}
        return given | ({"leaderboard": Leaderboard()} if self.generate and not self.leaderboard else {})


class _TorchaoConfig(Matmul, Config):
    """The matmul keys at top level. Validating that as it stands makes errors give the paths that the user wrote."""


def names_a_study(data: Mapping[str, Any]) -> bool:
    return not data.keys().isdisjoint({*studies.NAMES, *Matmul.model_fields})


def parse_config(data: object, source: str = "The config") -> Config:
    flat = [key for key in data if key in Matmul.model_fields] if isinstance(data, Mapping) else []
    if flat and isinstance(data, Mapping) and "matmul" in data:
        raise InputError(f"{source} has a matmul section, and {', '.join(flat)} at top level. Move that under matmul.")
    if flat:
        whole = validate(_TorchaoConfig, data, source)
        section = Matmul.model_construct(**{key: getattr(whole, key) for key in Matmul.model_fields})
        rest = {key: getattr(whole, key) for key in Config.model_fields}
        config = Config.model_construct(**rest).model_copy(update={"matmul": section})
    else:
        config = validate(Config, {} if data is None else data, source)
    if not config.sections:
        raise InputError(f"{source} asks for nothing. Add a section: {', '.join(studies.NAMES)}.")
    if config.leaderboard and not (config.leaderboard.sources or config.leaderboard.hardware or config.generate):
        raise InputError(f"{source}: leaderboard has nothing to rank. Give it sources or hardware, or add generate.")
    if config.advise and not (config.serving or config.matmul):
        raise InputError(f"{source}: advise works on the serving and matmul sections. Add one of them.")
    if config.compare and config.compare.baseline.resolve() == config.output_dir.resolve():
        raise InputError(
            f"{source}: compare.baseline is output_dir, which this run replaces. Copy it, and give the copy."
        )
    return config


def load_config(path: Path, overrides: Mapping[str, Any] | None = None) -> Config:
    data = read_yaml(path)
    return parse_config({**data, **overrides} if overrides and isinstance(data, dict) else data, str(path))
