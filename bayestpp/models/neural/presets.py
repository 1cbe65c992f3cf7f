"""Published architectures, as settings of `Neural`."""

from functools import partial

from bayestpp.models.neural.model import Neural

RMTPP = partial(Neural, encoder="gru", head="log_linear")
THP = partial(Neural, encoder="transformer", head="softplus_linear")
SAHP = partial(Neural, encoder="transformer", head="softplus_decay")
NHP = partial(Neural, encoder="continuous", head="cell")
