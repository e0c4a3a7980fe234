"""A doctor's worker with faults planted in it. It is a module, since the worker is another process."""

import ctypes
import os

from infersweep.doctor.visit import CheckRunner


class FaultyRunner(CheckRunner):
    def open_session(self, workspace):
        from infersweep.measuring import timers
        from infersweep.studies.matmul import candidate

        convert, time_s = candidate.convert_, timers.HostTimer.time_s

        def broken(model, kernel, recipe, *rest):
            if recipe.name == "nf4":
                ctypes.string_at(0)
            if recipe.name == "float8wo":
                raise RuntimeError(f"{os.environ['HF_TOKEN']} of {os.environ['USER']} at /data/{os.environ['USER']}/x")
            convert(model, kernel, recipe, *rest)
            if recipe.name == "int8wo":
                model[0].weight.scale.mul_(2)

        candidate.convert_ = broken
        timers.HostTimer.time_s = lambda self, call: 1.5 * time_s(self, call)
        return super().open_session(workspace)
