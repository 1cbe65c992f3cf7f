"""Where the fits of a gated HMM start."""

from collections.abc import Iterator
from typing import Any, cast

import numpy as np

from bayestpp.data.steps import StepData
from bayestpp.data.windows import Windows
from bayestpp.models.hidden.emissions import Categorical


def sticky_starts(
    windows: Windows, emitter: Categorical, ladder: np.ndarray, mask: Any, rng: np.random.Generator
) -> Iterator[dict[str, Any]]:
    """Parameter values whose states tend to stay, and have scores spread along `ladder` (S,)."""
    data, S = cast(StepData, windows.data), len(ladder)
    counts = np.bincount(data.types, minlength=data.D).reshape(data.num_items, -1) + 0.5
    allowed = np.array(mask or np.ones((S, S)))
    attendance = (windows.num_scored.sum() + 1) / (data.lengths.sum() + 2)
    for spread, noise, stay in ((0.6, 0.0, 2), (1.2, 0.0, 4), (1.0, 0.5, 1), (1.0, 1.0, 8)):
        moves = allowed * (1 + stay * S * np.eye(S))
        yield emitter.start(counts, spread * ladder + noise * rng.normal(size=S)) | {
            "initial": np.full(S, 1 / S),
            "transition": moves / moves.sum(1, keepdims=True),
            "attendance": attendance,
        }


def place_states(data: StepData, label_index: np.ndarray, membership: np.ndarray) -> np.ndarray:
    """Each state's place from -1 to 1, by the mean last score of its label's sequences."""
    last = data.times == data.times[data.offsets[data.sequence_index + 1] - 1]
    label, count = label_index[data.sequence_index[last]] + 1, len(membership) + 1
    prior = data.symbols[last].mean() if last.any() else 0.0
    means = (np.bincount(label, data.symbols[last], count) + prior) / (
        np.bincount(label, minlength=count) + 1
    )
    places = (means[1:] @ membership).argsort(kind="stable").argsort()
    return np.linspace(-1, 1, len(places))[places]
