"""What a neural model reads from its training data before any training: the spread of gaps."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayestpp.models.neural.tokens import Targets

NEAREST = 0.95
"""The largest ratio of one knot to the next."""


@dataclass(frozen=True)
class Gaps:
    """Summaries of the training intervals, in units of `time_scale`."""

    targets: Targets

    @cached_property
    def ends(self) -> np.ndarray:
        """The time from the last event to the end of each interval."""
        return np.nan_to_num(self.targets.elapsed) + self.targets.length

    @cached_property
    def positive(self) -> np.ndarray:
        """The gaps before scored events, sorted, without zeros, and never empty."""
        gaps = self.ends[self.targets.slots]
        return np.sort(gaps[gaps > 0]) if gaps.any() else np.ones(1)

    def quantile(self, u: float) -> float:
        return float(np.quantile(self.positive, u))

    @cached_property
    def resolution(self) -> float:
        """The least real difference between two gaps: the step of their grid, if they have one."""
        if self.quantile(0.8) < 1.0001 * self.positive[0]:  # a schedule, with some beats missed
            return 0.0
        steps = np.diff(self.positive)
        steps = steps[steps > 1e-4 * self.positive[1:]]
        return float(min(steps.min(), self.positive[0])) if len(steps) else 0.0

    @cached_property
    def log_rates(self) -> np.ndarray:
        """Each type's events per time at risk, (D,)."""
        targets = self.targets
        counts = np.bincount(targets.types, minlength=targets.at_risk.shape[1])
        return np.log((counts + 0.5) / (targets.length @ targets.at_risk + 0.5 * len(counts)))

    def knots(self, count: int | None) -> tuple[float, ...]:
        """At most `count` times from 0, part way between gap quantiles and an even spread.

        None lie closer together than the data's grid, so that a hazard cannot spike on it.
        """
        count = count or int(np.clip(0.7 * len(self.positive) ** (1 / 3), 5, 24))
        levels = np.linspace(0.001, 0.999, 1000)
        logs = np.quantile(np.log(self.positive), levels)
        even = np.exp(logs / 4)  # between even spacing in time and in log time
        blend = 0.4 * levels + 0.6 * (even - even[0]) / max(even[-1] - even[0], 1e-3)
        places = np.linspace(blend[0], blend[-1], max(count - 2, 1))
        if 1 < count < 5:  # too few to spend two on the extreme gaps
            places = np.linspace(blend[0], blend[-1], count + 1)[1:-1]
        wanted = np.exp(np.interp(places, blend, logs))
        if wanted[0] > 0.3:  # regular events: the hazard must be able to rise just before them
            wanted = np.append(0.9 * wanted[0], wanted)
        kept = [wanted[-1]]
        for knot in wanted[-2::-1]:
            if knot < NEAREST * kept[-1] and min(kept[-1] - knot, knot) > 0.999 * self.resolution:
                kept.append(knot)
        return (0.0, *map(float, kept[: count - 1][::-1]))
