"""A posterior as a table that prints with its notes."""

from html import escape
from itertools import product
from textwrap import fill
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayestpp.forecast.bands import check_prob
from bayestpp.inference.idata import site_labels

if TYPE_CHECKING:
    from bayestpp.inference.posterior import Posterior


class Summary(pd.DataFrame):
    """A data frame that prints with the sentences in `attrs["notes"]` below it."""

    def __repr__(self) -> str:
        with pd.option_context("display.float_format", _figure):
            table = super().__repr__()
        return "\n".join([table, "", *(fill(note, 100) for note in self.attrs.get("notes", ()))])

    def _repr_html_(self) -> Any:
        with pd.option_context("display.float_format", _figure):
            table = super()._repr_html_()
        return table and table + "".join(f"<p>{escape(x)}</p>" for x in self.attrs.get("notes", ()))


def summarise(posterior: "Posterior", prob: float) -> Summary:
    check_prob(prob)
    model, parts = posterior.model, []
    labels, clock = site_labels(model), model.clock
    for name, value in posterior.samples.items():
        site, x = model.all_sites[name], value.reshape(len(value), -1).numpy(force=True)
        blank = np.full(x.shape[1], np.nan)
        ess, rhat = posterior.mixing.get(name, (blank, blank))
        lower, upper = np.quantile(x, [0.5 - prob / 2, 0.5 + prob / 2], 0)
        spread = {"sd": x.std(0, ddof=len(x) > 1), "lower": lower, "upper": upper}
        columns = {"mean": x.mean(0), **(spread if len(x) > 1 else dict.fromkeys(spread, blank))}
        columns |= {"ess_bulk": ess.ravel().round(), "r_hat": rhat.ravel()}
        entries = (", ".join(map(str, entry)) for entry in product(*labels[name].values()))
        part = pd.DataFrame(
            columns, [f"{name}[{entry}]" if site.dims else name for entry in entries]
        )
        part["unit"] = _unit(site.unit, clock and clock.unit)
        parts.append(part if site.kept is None else part[site.kept.numpy().ravel()])
    table = Summary(pd.concat(parts))
    interval = [f"lower and upper hold {100 * prob:g}% of the draws."] * (len(posterior) > 1)
    table.attrs["notes"] = [*interval, *posterior.notes, posterior.verdict]
    return table


def _unit(power: float | None, unit: Any) -> str:
    one = unit.removesuffix("s") if unit else "time unit"
    named: dict[Any, str] = {0: "", None: "", 1: f"{one}s", -1: f"per {one}"}
    return named.get(power, f"{one}^{power or 0:g}")


def _figure(x: float) -> str:
    return f"{x:.0f}" if 1e4 <= abs(x) < 1e7 else f"{x:.4g}"
