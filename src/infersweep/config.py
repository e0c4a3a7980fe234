"""The whole config. These models are the one source of defaults, schema and reference."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import Field, create_model, field_validator

from infersweep.advice.config import Advise
from infersweep.compare.config import Compare
from infersweep.errors import InputError
from infersweep.inputs.schema import Name, Section, validate
from infersweep.inputs.yaml_files import read_yaml
from infersweep.models.own_cards import OwnCard
from infersweep.studies.matmul.config import Matmul
from infersweep.studies.registry import STUDIES
from infersweep.studies.study import Entries


class _Devices(Section):
    devices: Entries[OwnCard] | None = None
    """Your own cards. A `device` key of the memory study or the roofline takes their names, like the catalogue's."""


class _Basics(_Devices):
    output_dir: Path = Path("results")
    """Where everything is written. A relative path starts at the working directory."""
    machine: Name = "local"
    """A label stored with every row. Each label has its own measurements."""

    @field_validator("output_dir")
    @classmethod
    def _usable_by_snakemake(cls, path: Path) -> Path:
        path = path.expanduser()
        if set(str(path)) & set("{}\n\0"):
            raise ValueError(f"Snakemake cannot use {str(path)!r}. Choose a path without braces or line breaks")
        if path.exists() and not path.is_dir():
            raise ValueError(f"{str(path)!r} is a file. Choose a folder")
        return path


_STUDY_SECTIONS: dict[str, Any] = {
    name: (study.section_type | None, Field(None, description=study.description)) for name, study in STUDIES.items()
}
_WithStudies = create_model("_WithStudies", __base__=_Basics, **_STUDY_SECTIONS)


class Config(_WithStudies):
    advise: Advise | None = None
    """A workload and its limits, for advice on deployments, recipes and models."""
    compare: Compare | None = None
    """Checks this run against an earlier one."""

    @property
    def sections(self) -> dict[str, Any]:
        """For each study of the run. It raises ValueError where they do not go together."""
        given = {name: section for name in STUDIES if (section := getattr(self, name))}
        in_run = {name: study.section_in_run(given.get(name), given.keys()) for name, study in STUDIES.items()}
        return {name: section for name, section in in_run.items() if section}


class _TorchaoConfig(Matmul, Config):
    """The matmul keys at top level. Validating that as it stands makes errors give the paths that the user wrote."""


def names_a_study(data: Mapping[str, Any]) -> bool:
    return not data.keys().isdisjoint({*STUDIES, *Matmul.model_fields})


def parse_config(data: object, source: str = "The config") -> Config:
    flat = [key for key in data if key in Matmul.model_fields] if isinstance(data, Mapping) else []
    if flat and isinstance(data, Mapping) and "matmul" in data:
        raise InputError(f"{source} has a matmul section, and {', '.join(flat)} at top level. Move that under matmul.")
    # The other sections name these, so they are checked first.
    cards = validate(_Devices, {"devices": data.get("devices")}, source).devices if isinstance(data, Mapping) else None
    if flat:
        whole = validate(_TorchaoConfig, data, source, cards)
        section = Matmul.model_construct(**{key: getattr(whole, key) for key in Matmul.model_fields})
        rest = {key: getattr(whole, key) for key in Config.model_fields}
        config = Config.model_construct(**rest).model_copy(update={"matmul": section})
    else:
        config = validate(Config, {} if data is None else data, source, cards)
    try:
        sections = config.sections
    except ValueError as error:
        raise InputError(f"{source}: {error}.") from None
    if not sections:
        raise InputError(f"{source} asks for nothing. Add a section: {', '.join(STUDIES)}.")
    if config.advise and config.advise.max_kl:
        if sections.keys().isdisjoint(("quantize", "generate")):
            raise InputError(f"{source}: advise.max_kl works on the quantize and generate sections. Add one of them.")
    elif config.advise and sections.keys().isdisjoint(("serving", "matmul")):
        raise InputError(f"{source}: advise works on the serving and matmul sections. Add one of them.")
    if config.compare and config.compare.baseline.resolve() == config.output_dir.resolve():
        raise InputError(
            f"{source}: compare.baseline is output_dir, which this run replaces. Copy it, and give the copy."
        )
    return config


def load_config(path: Path, overrides: Mapping[str, Any] | None = None) -> Config:
    data = read_yaml(path)
    return parse_config({**data, **overrides} if overrides and isinstance(data, dict) else data, str(path))
