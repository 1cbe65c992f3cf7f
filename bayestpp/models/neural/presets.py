"""Published architectures, as settings of `Neural`."""

from functools import partial

from bayestpp.models.neural.encoders import GRUEncoder
from bayestpp.models.neural.model import Neural

_preset = partial(Neural, members=2, dropout=0.1, learning_rate=0.01, batch_size=64)

RMTPP = partial(_preset, encoder=GRUEncoder(32), head="log_linear")
THP = partial(_preset, encoder="transformer", head="softplus_linear")
SAHP = partial(_preset, encoder="transformer", head="softplus_decay")
NHP = partial(_preset, encoder="continuous", head="cell")
