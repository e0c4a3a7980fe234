"""The plan that the quantize study saves beside a model: which recipe each layer got."""

from pathlib import Path

from pydantic import BaseModel, ValidationError

from infersweep.errors import InputError
from infersweep.inputs.hub import local_folder
from infersweep.inputs.json_files import read_json_object
from infersweep.recipes.names import RecipeName

PLAN_FILE = "infersweep-plan.json"
MIXED = "mixed"
"""What stands in place of a recipe's name, for a model that has a plan."""


class SavedPlan(BaseModel):
    source: str
    """The unquantized model."""
    revision: str | None = None
    dtype: str
    max_kl: float
    recipes: dict[str, RecipeName]
    """By the name of the module. One that is not listed is unquantized."""


def plan_file(model: str) -> Path | None:
    folder = local_folder(model)
    return folder / PLAN_FILE if folder and (folder / PLAN_FILE).is_file() else None


def read_plan(path: Path) -> SavedPlan:
    try:
        return SavedPlan.model_validate(read_json_object(path))
    except ValidationError as error:
        raise InputError(f"{path} is not as infersweep wrote it: see {error.errors()[0]['loc'][0]}.") from None
