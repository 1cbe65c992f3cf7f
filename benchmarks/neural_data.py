"""The EasyTPP splits, and the held-out score of a posterior on them."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import bayestpp as tpp
from bayestpp.process.draws import blocks


def read_splits(name):
    """The train, dev and test sets in $BAYESTPP_DATA/easytpp/<name>.csv.gz."""
    table = pd.read_csv(Path(os.environ["BAYESTPP_DATA"]) / "easytpp" / f"{name}.csv.gz")
    D = int(table["type"].max()) + 1
    return {
        split: tpp.EventDataset(
            [
                tpp.MVEventData(x["time"].values, x["type"].values)
                for _, x in rows.groupby("seq_id")
            ],
            D=D,
        )
        for split, rows in table.groupby("split")
    }


@torch.no_grad()
def interval_scores(posterior, data):
    """The log-likelihood of each interval under each draw, (S, I)."""
    from bayestpp.data.windows import Groups

    draws = posterior.process.on(data)
    count = len(draws.windows.intervals)
    each = Groups(np.arange(count), count)
    member = draws.parameters.get("member", torch.zeros(len(draws)))
    parts = []
    for m in member.unique():  # a network's draws share its work
        own = draws[member == m]
        for s in blocks(len(own), count, least=40):
            parts.append(posterior.model.score(own[s].parameters, draws.windows, each))
    return torch.cat(parts), member.sort().values


def scores(posterior, data):
    """Log-likelihood per event, with each density averaged over draws: pooled, and by member."""
    values, member = interval_scores(posterior, data)
    events = int(posterior.model.num_scored_events(data).sum())

    def mean(rows):
        return float((rows.logsumexp(0) - np.log(len(rows))).sum() / events)

    return mean(values), [mean(values[member == m]) for m in member.unique()]
