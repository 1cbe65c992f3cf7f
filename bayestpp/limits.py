"""Sizes past which bayestpp refuses before it allocates. Assign to one to change it."""

from bayestpp.errors import LimitError

MAX_TYPES = 1_000
"""Event types in one data set or model."""

MAX_COVARIATES = 1_000
"""Covariates in one model, counting each level of a category."""

MAX_STATES = 100
"""Hidden states in one model."""

MAX_STEPS = 100_000_000
"""Steps, missing ones included, that the rows of one table of scores may span."""

MAX_BASELINE_KNOTS = 1_000
"""Intervals in a step, spline or periodic baseline."""

MAX_VALUES = 500_000_000
"""Numbers in one result, such as draws x sequences x queries x types (4 GB)."""

MAX_SIMULATED_EVENTS = 200_000_000
"""Events that one simulation holds in memory, over all its paths."""

MAX_PAIRS = 20_000_000
"""Pairs of events that a kernel with no linear-time scan, such as a user's own, is summed over."""

MAX_CONTEXT_STOPS = 500_000
"""Replicates x times of context events in one sequence; a predictive check stops at each."""

MAX_TABLE_BYTES = 1_000_000_000
"""Bytes in one table file, after decompression."""


def check(size: float, limit: str, what: str, remedy: str) -> None:
    """Raise `LimitError` if `size` is over the limit of that name."""
    if size > (most := globals()[limit]):
        raise LimitError(
            f"{size:,.0f} {what} is over the limit of {most:,} (bayestpp.limits.{limit}). {remedy}"
        )
