from typing import Any
from bayestpp.cli import output


def show_fit(posterior: Any, prob: float) -> None:
    from bayestpp.report import tables

    output.show_facts(tables.data_facts(posterior.model.windows(posterior.data)))
    summary = posterior.summary(prob)
    title = f"{type(posterior.model).__name__}, fitted by {posterior.method.upper()}"
    output.show_table(tables.parameter_table(summary), title)
    output.say("", *summary.attrs["notes"])
