"""Times transformers' own `generate`, with a mark at each token."""

import itertools
import time
from dataclasses import dataclass, field
from typing import Any

import torch
import transformers

from infersweep.errors import CaseFailed
from infersweep.measuring.devices import Device
from infersweep.measuring.stats import median_of_groups, median_of_series
from infersweep.records.record import Metric
from infersweep.studies.generate.meters import EnergyMeter

_J_PER_KWH = 3.6e6
_SHORTEST_METERED_S = 1.0  # A GPU's counter moves only every 20 to 100 ms.


@dataclass
class Generations:
    """Greedy generations of a fixed length, and what each of them took."""

    model: Any
    prompt: torch.Tensor
    new_tokens: int
    device: Device
    meter: EnergyMeter | None
    prefill_s: list[float] = field(default_factory=list)
    gaps_s: list[list[float]] = field(default_factory=list)
    decode_j: float = 0.0

    def generate(self, *processors: Any) -> None:
        # It replaces the checkpoint's, whose end token, sampling and penalties would change the work.
        self.model.generation_config = transformers.GenerationConfig(
            max_new_tokens=self.new_tokens, do_sample=False, use_cache=True, pad_token_id=0
        )
        mask = torch.ones_like(self.prompt)
        self.model.generate(self.prompt, attention_mask=mask, logits_processor=list(processors))

    def time_one(self) -> tuple[float, float]:
        """Gives the seconds of prefill and of decoding."""
        marks: list[float] = []
        energy_j: list[float] = []

        def mark(ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            marks.append(self._now())
            if len(marks) == 1:  # Decoding starts at a second mark, so that reading the counter is in neither time.
                energy_j.append(self._read_j())
                marks.append(self._now())
            return scores

        start = self._now()
        self.generate(mark)
        self.decode_j += self._read_j() - energy_j[0]
        if len(marks) != self.new_tokens + 1:
            raise CaseFailed(f"The model stopped after {len(marks) - 1} of {self.new_tokens} tokens. Ask for fewer.")
        self.prefill_s.append(marks[0] - start)
        self.gaps_s.append([later - earlier for earlier, later in itertools.pairwise(marks[1:])])
        return self.prefill_s[-1], sum(self.gaps_s[-1])

    def metrics(self) -> dict[str, Metric]:
        decode_s = [sum(gaps) for gaps in self.gaps_s]
        tokens = len(self.prompt) * (self.new_tokens - 1)
        metrics = {
            "prefill_s": median_of_series(self.prefill_s).metric("s"),
            "decode_tokens_per_s": median_of_series(decode_s).into(tokens).metric("tokens/s"),
            "per_token_s": median_of_groups(self.gaps_s).metric("s"),
            "end_to_end_s": median_of_series([*map(sum, zip(self.prefill_s, decode_s, strict=True))]).metric("s"),
        }
        if self.decode_j > 0 and sum(decode_s) >= _SHORTEST_METERED_S:
            efficiency = tokens * len(decode_s) / self.decode_j * _J_PER_KWH
            metrics["tokens_per_kwh"] = Metric(value=efficiency, unit="tokens/kWh")
        return metrics

    def _now(self) -> float:
        getattr(torch, self.device.type).synchronize()
        return time.perf_counter()

    def _read_j(self) -> float:
        return self.meter.read_j() if self.meter else 0.0
