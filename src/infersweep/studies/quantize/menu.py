"""What the solver may choose from: each unit's recipes, with their costs and scores."""

from collections.abc import Sequence

from infersweep.errors import CaseFailed
from infersweep.measuring.devices import Device
from infersweep.studies.handover import MatmulRow
from infersweep.studies.quantize.bench import Bench
from infersweep.studies.quantize.solver import Menu, Option
from infersweep.studies.quantize.timings import Shape, Timings, how_to_time, timings_for
from infersweep.studies.quantize.units import Matrix, Unit


def by_bytes(bench: Bench, recipes: Sequence[str]) -> Menu:
    bench.score(recipes)
    return [
        [
            Option(each, unit.bytes_under(each), bench.score_of(unit.matrices, each))
            for each in unit.recipes_among(recipes)
        ]
        for unit in bench.units
    ]


class TimedMenu:
    """Costs are milliseconds. A recipe without a measured time for a unit is not on that unit's menu."""

    def __init__(
        self, bench: Bench, recipes: Sequence[str], is_prefill: bool, rows: Sequence[MatmulRow], device: Device
    ) -> None:
        self._is_prefill = is_prefill
        shapes = {_shape(matrix) for unit in bench.units for matrix in self._multiplied(unit)}
        timings = timings_for(rows, shapes, is_prefill, device.name, bench.dtype)
        if missing := sorted(each for each in shapes if not timings or (each, "baseline") not in timings.times_ms):
            sizes = ", ".join(f"K {k} and N {n}" for n, k in missing[:3])
            raise CaseFailed(
                f"The matmul study has no measured {'prefill' if is_prefill else 'decode'} time in {bench.dtype} on "
                f"{device.name} for {sizes}. {how_to_time(bench.subject.model, recipes, device.type, bench.dtype)}"
            )
        assert timings
        self.timings: Timings = timings
        bench.score(recipes)
        self.menu: Menu = [
            [
                Option(each, self._time_ms(unit, each), bench.score_of(unit.matrices, each))
                for each in unit.recipes_among([each for each in recipes if self._is_timed(unit, each)])
            ]
            for unit in bench.units
        ]
        untimed = [each for each in recipes if not any((shape, each) in timings.times_ms for shape in shapes)]
        self.notes = [f"{each} has no measured time on this device, so no product got it." for each in untimed]

    def _multiplied(self, unit: Unit) -> list[Matrix]:
        """A lookup takes no time. Nor, near enough, does the head in prefill, where it sees one token."""
        ends = [matrix for matrix in unit.matrices if matrix.is_head or matrix.is_embedding]
        return [each for each in unit.matrices if each not in ends or (each.is_head and not self._is_prefill)]

    def _is_timed(self, unit: Unit, recipe: str) -> bool:
        return all((_shape(matrix), recipe) in self.timings.times_ms for matrix in self._multiplied(unit))

    def _time_ms(self, unit: Unit, recipe: str) -> float:
        times_ms = (self.timings.times_ms[_shape(matrix), recipe] for matrix in self._multiplied(unit))
        return sum(times_ms)


def _shape(matrix: Matrix) -> Shape:
    return matrix.weight.shape[0], matrix.weight.shape[1]
