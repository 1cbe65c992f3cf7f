"""The errors and warnings that bayestpp raises."""


class DataError(ValueError):
    """Events, a table, a query or a saved file that cannot be used as given."""


class ModelError(ValueError):
    """A model, prior, parameter or option that cannot be used as given."""


class LimitError(ValueError):
    """A request past one of the limits in `bayestpp.limits`."""


class ConvergenceWarning(UserWarning):
    """A fit whose draws may not represent the posterior."""


class SimulationWarning(UserWarning):
    """A simulated path that was cut at the cap on events."""
