"""One model and its text, on which plans are scored and tried."""

import functools
import gc
import json
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import torch
from transformers.pytorch_utils import Conv1D

from infersweep.errors import CaseFailed
from infersweep.execution.collector import return_freed_memory
from infersweep.execution.worker import Workspace
from infersweep.measuring.devices import Device
from infersweep.measuring.torch_devices import free_memory_bytes
from infersweep.models import quality
from infersweep.models.inventory import DTYPE_BYTES
from infersweep.models.loading import load_inventory
from infersweep.models.pretrained import Pretrained, context_of
from infersweep.models.texts import CALIBRATION_TEXT
from infersweep.outputs.files import write_atomically
from infersweep.recipes.whole_model import as_linear
from infersweep.records.record import Metric
from infersweep.studies.quantize.formats import format_of
from infersweep.studies.quantize.rounding import Rounding
from infersweep.studies.quantize.saving import why_not_savable
from infersweep.studies.quantize.scoring import input_squares, scores_of
from infersweep.studies.quantize.simulation import Simulation, compute_in
from infersweep.studies.quantize.spec import Subject
from infersweep.studies.quantize.text import read_parts
from infersweep.studies.quantize.units import Matrix, find_units

Plan = Mapping[str, str]
"""Each unit's recipe, by its name."""
Part = Literal["tuning", "testing"]

_MEMORY_PER_MODEL = 2
_UNKNOWN_SCORE = 1.0


class Bench:
    def __init__(self, subject: Subject, device: Device, workspace: Workspace, scratch: Path) -> None:
        """`scratch` is for the reference's logits, which can be larger than a small model."""
        self.subject, self._device, self._workspace, self._scratch = subject, device, workspace, scratch
        self.source = Pretrained(subject.model)
        self.dtype = self.source.dtype(subject.dtype)[0]
        _require_memory(subject.model, self.dtype, device)
        model = self.source.model(self.dtype, "auto", device)
        path = Path(subject.text or CALIBRATION_TEXT)
        self.parts = read_parts(path, self.source.tokenizer(), subject.tokens, context_of(model))
        self.why_not_savable = why_not_savable(model)
        transposed = [name for name, module in model.named_modules() if isinstance(module, Conv1D)]
        for name in transposed:
            model.set_submodule(name, as_linear(model.get_submodule(name)))
        self._has_its_own_layers = not transposed
        self.units = find_units(model, subject.embeddings)
        self.matrices = [matrix for unit in self.units for matrix in unit.matrices]
        if not self.matrices:
            raise CaseFailed(f"{subject.model} has no linear layer to quantize.")
        self.dense_bytes: int = sum(weight.nbytes for weight in model.parameters())
        self._simulation = Simulation(model, self.matrices)
        self._scores: dict[str, dict[str, float]] = {}
        self._fitted: dict[tuple[Matrix, str], Rounding] = {}

    def bytes_under(self, plan: Plan) -> int:
        saved = (unit.bytes_under("baseline") - unit.bytes_under(plan[unit.name]) for unit in self.units)
        return self.dense_bytes - sum(saved)

    def shares_under(self, plan: Plan) -> dict[str, float]:
        """For each recipe, the share of the weights that it could choose for, the largest first."""
        sizes: Counter[str] = Counter()
        for unit in self.units:
            sizes[plan[unit.name]] += unit.bytes_under("baseline")
        return {recipe: size / sizes.total() for recipe, size in sizes.most_common()}

    def score_of(self, matrices: Sequence[Matrix], recipe: str) -> float:
        """The KL that the recipe is estimated to add."""
        self.score([recipe])
        return 0 if recipe == "baseline" else sum(self._scores[recipe][matrix.names[0]] for matrix in matrices)

    def score(self, recipes: Sequence[str]) -> None:
        """Scores those recipes that are not stored, all in one pass."""
        for recipe in set(recipes) - {"baseline", *self._scores}:
            with suppress(OSError, ValueError, KeyError, TypeError):
                stored = json.loads(self._path_of(recipe).read_bytes())
                if stored["measured_at"] >= self._workspace.forced_at:
                    self._scores[recipe] = stored["layers"]
        if missing := [each for each in dict.fromkeys(recipes) if each not in ("baseline", *self._scores)]:
            self._scores |= self._measured_scores(missing)
        for recipe in missing:
            stored = {"measured_at": time.time(), "layers": self._scores[recipe]}
            write_atomically(self._path_of(recipe), json.dumps(stored))

    def roundings_of(self, plan: Plan) -> dict[Matrix, Rounding]:
        chosen = ((matrix, plan[unit.name]) for unit in self.units for matrix in unit.matrices)
        return {matrix: self._rounding(matrix, recipe) for matrix, recipe in chosen if recipe != "baseline"}

    def quality_of(self, plan: Plan, part: Part) -> dict[str, Metric]:
        roundings = self.roundings_of(plan)
        if not roundings:
            return quality.EXACT
        self._store_reference(part)
        return_freed_memory()
        self._simulation.roundings = roundings
        return self.quality_of_model(self._simulation.model, part)

    def give_way_to(self, saved: Pretrained) -> dict[str, Metric]:
        """The saved model's quality, in the same arithmetic as a plan's.

        The bench gives up its own weights to make room, so this is its end.
        """
        self._store_reference("testing")
        self._fitted.clear()
        for weight in self._simulation.model.parameters():
            weight.data = weight.new_empty(0)
        gc.collect()  # The models that were timed and saved refer to themselves, and keep the checkpoint mapped.
        return_freed_memory()
        model = saved.model(self.dtype, "auto", self._device)
        quality.logits_of(model, self.parts.testing[0][:1])  # transformers unpacks the weights at their first use.
        return_freed_memory()
        compute_in(model, self._simulation.dtype)
        return self.quality_of_model(model, "testing")

    def fresh_model(self) -> Any:
        """The model as it was loaded. It shares the large weights with the bench's."""
        model = self.source.model(self.dtype, "auto", Device("cpu", "cpu"))
        for matrix in self.matrices if self._has_its_own_layers else ():
            for name in matrix.names:
                model.get_submodule(name).weight = matrix.weight
        return model.to(str(self._device))

    def quality_of_model(self, model: Any, part: Part) -> dict[str, Metric]:
        windows = getattr(self.parts, part)
        reference = (torch.load(self._scratch / f"{part}{place}") for place in range(len(windows)))
        return quality.compare(reference, (quality.logits_of(model, window) for window in windows))

    def _store_reference(self, part: Part) -> None:
        self._simulation.roundings = {}
        for place, window in enumerate(getattr(self.parts, part)):
            if not (path := self._scratch / f"{part}{place}").exists():
                torch.save(quality.logits_of(self._simulation.model, window), path)

    def _measured_scores(self, recipes: Sequence[str]) -> dict[str, dict[str, float]]:
        tried = {matrix: list(filter(matrix.can_take, recipes)) for matrix in self.matrices}
        probes = {matrix: [self._rounding(matrix, recipe) for recipe in own] for matrix, own in tried.items()}
        scores = scores_of(self._simulation, probes, self.parts.scoring)
        found: dict[str, dict[str, float]] = {recipe: {} for recipe in recipes}
        for matrix, own in tried.items():
            # One that the text never reached, such as an idle expert, is taken to be too sensitive to touch.
            for recipe, score in zip(own, scores.get(matrix, [_UNKNOWN_SCORE] * len(own)), strict=True):
                found[recipe][matrix.names[0]] = score
        return found

    def _rounding(self, matrix: Matrix, recipe: str) -> Rounding:
        if (matrix, recipe) not in self._fitted:
            stored, squares = format_of(recipe), None
            assert stored
            if stored.type == "int":
                squares = self._input_squares.get(matrix, torch.ones_like(matrix.weight[0], dtype=torch.float32))
            self._fitted[matrix, recipe] = Rounding.fitted(matrix.weight, stored, squares)
            return_freed_memory()
        return self._fitted[matrix, recipe]

    @functools.cached_property
    def _input_squares(self) -> dict[Matrix, torch.Tensor]:
        return input_squares(self._simulation, self.matrices, self.parts.scoring)

    def _path_of(self, recipe: str) -> Path:
        return self._workspace.store.folder / "scores" / f"{self.subject.digest}-{recipe}.json"


def _require_memory(model: str, dtype: str, device: Device) -> None:
    """From the config alone, before any weight is fetched."""
    needed_bytes = _MEMORY_PER_MODEL * load_inventory(model).params * DTYPE_BYTES[dtype]
    if needed_bytes > (free_bytes := free_memory_bytes(device)):
        raise CaseFailed(
            f"A search needs twice the model's size, {needed_bytes / 2**30:,.1f} GiB in {dtype}, and {device} has "
            f"{free_bytes / 2**30:,.1f} GiB free. Nothing was loaded. Use a machine with more memory"
            + ("." if device.type == "cpu" else ", or device: cpu.")
        )
