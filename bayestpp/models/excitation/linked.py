"""The likelihood under a link, by quadrature.

Time is cut into panels on which the baseline and the kernels are smooth: at events, wherever a
lag passes a knot, and where the baseline bends. `scans.quadrature` integrates each panel.
"""

from dataclasses import replace
from math import inf

import numpy as np
import torch
from torch import Tensor

from bayestpp import limits
from bayestpp.data.ranges import ranges
from bayestpp.data.windows import Groups
from bayestpp.models.excitation.base import Drive, Excitation, Panels
from bayestpp.models.parts.background import Background
from bayestpp.models.parts.baseline import Baseline
from bayestpp.models.parts.baselines import Constant
from bayestpp.models.parts.links import Link
from bayestpp.process.draws import Parameters
from bayestpp.scans import quadrature

NODES = 8


def is_flat(baseline: Baseline) -> bool:
    return type(baseline) is Constant


def nodes_for(excitation: Excitation, baseline: Baseline) -> np.ndarray:
    return quadrature.gauss(excitation.nodes if is_flat(baseline) else NODES)[0]


def grading_for(excitation: Excitation, baseline: Baseline) -> np.ndarray:
    """Waits after an event at which to start new panels, so that none is long for its age."""
    if excitation.smooth_between_knots and is_flat(baseline):
        return np.empty(0)
    short = np.empty(0) if excitation.smooth_between_knots else 3.0 ** np.arange(-6, 0)
    return np.append(short, 2.0 ** np.arange(50)) * excitation.model.time_scale


def arguments_of(link: Link, rates: Tensor, drive: Drive, width: Tensor) -> list[Tensor]:
    """What `quadrature` takes, from baseline `rates` (S, ..., n, D) and a `width` (S or 1, ...)."""
    values, scale = link.argument(rates), link.scale
    values = values if drive.values is None else values + scale * drive.values
    values = values.expand(-1, *width.shape[1:], -1, -1).flatten(1, -3)
    S, P, _, D = values.shape
    if drive.heights is None or drive.rates is None:
        decays = [values.new_zeros(S, P, D, 0), values.new_zeros(S, 1, 0)]
    else:
        decays = [scale * drive.heights.flatten(1, -3), scale * drive.rates]
    return [width.flatten(1) / scale, values, *decays]


def correction(link: Link, rates: Tensor, width: Tensor, exact: Tensor) -> Tensor:
    """The baseline's exact integral over its quadrature: with no events, the rule is exact."""
    alone = quadrature.integrate(link.code, *arguments_of(link, rates, Drive(), width))
    usable = (alone > 0) & (alone < inf)
    return torch.where(usable, exact.flatten(1, -2) / torch.where(usable, alone, 1.0), 0.0)


def integrals(
    link: Link, excitation: Excitation, background: Background, p: Parameters, groups: Groups
) -> Tensor:
    """The integral of the intensity over each group, (S, groups)."""
    windows, baseline = background.windows, background.baseline
    key = ("panels", tuple(excitation.knots), excitation.nodes, link.scale)
    panels = background.cached(key, lambda: _panels(excitation, background))
    width, base = torch.tensor(panels.width)[None], background.law(p, panels.cuts)
    if is_flat(baseline):
        rates = p["mu"][:, None, None]
        rates = rates * base.factor[:, :, None] if background.design.size else rates
    else:
        waits = width[..., None] * torch.tensor(panels.nodes)
        rates = base.factor[:, :, None] * baseline.rate(
            base.p, (base.time[..., None] + waits)[..., None]
        )
    drive = excitation.drive(windows, panels)
    each = quadrature.integrate(link.code, *arguments_of(link, rates, drive, width))
    if not is_flat(baseline):
        spans = background.cached(
            (key, "spans"), lambda: baseline.over_spans(background.clock(panels.cuts), panels.width)
        )
        each = each * correction(link, rates, width, base.factor * spans(background.shaped(p)))
    if not (at_risk := windows.at_risk(panels.cuts)).all():
        each = each.masked_fill(torch.tensor(~at_risk), 0.0)
    if groups.count == 1:
        return each.sum((1, 2))[:, None]
    group = torch.tensor(groups.index[panels.interval])
    return each.new_zeros(len(each), groups.count).index_add(1, group, each.sum(-1))


def _panels(excitation: Excitation, background: Background) -> Panels:
    windows, baseline = background.windows, background.baseline
    intervals, knots = windows.intervals, excitation.knots
    begin, length, clock = intervals.cuts.time, intervals.length, background.clock(intervals.cuts)
    sequence = np.repeat(windows.data.sequence_index, len(knots))
    time = (windows.times[:, None] + knots).ravel()
    inside = (time > windows.start[sequence]) & (time < windows.end[sequence])
    sequence, time = sequence[inside], time[inside]
    rank = windows.locate(sequence, time, inclusive=True) + sequence
    holder = np.searchsorted(intervals.cuts.upto + intervals.cuts.sequence, rank)
    bends = baseline.bends(clock.min(), (clock + length).max(), excitation.model.time_scale)
    parts = [
        (np.arange(len(intervals)), np.zeros(len(intervals))),
        (holder, time - begin[holder]),
        _inside(grading_for(excitation, baseline), np.zeros(len(intervals)), length),
        _inside(bends, clock, length),
    ]
    interval, offset = map(np.concatenate, zip(*parts, strict=True))
    order = np.lexsort((offset, interval))
    interval, offset = interval[order], offset[order]
    last = np.append(np.diff(interval) > 0, True)
    width = np.where(last, length[interval], np.roll(offset, -1)) - offset
    used = (width > 0) | (np.arange(len(width)) == 0)
    interval, offset, width = interval[used], offset[used], width[used]
    cuts = replace(intervals.cuts[interval], time=begin[interval] + offset)
    nodes = nodes_for(excitation, baseline)
    remedy = "Use fewer knots or types, or minibatches."
    limits.check(len(width) * len(nodes) * windows.D, "MAX_VALUES", "quadrature values", remedy)
    return Panels(cuts, width, interval, nodes)


def _inside(points: np.ndarray, start: np.ndarray, length: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each stretch with each of the rising `points` inside it, and how far in that lies."""
    first = np.searchsorted(points, start, "right")
    counts = np.maximum(np.searchsorted(points, start + length) - first, 0)
    limits.check(counts.sum(), "MAX_VALUES", "quadrature panels", "Use a smoother baseline.")
    row = np.repeat(np.arange(len(start)), counts)
    return row, points[ranges(first, counts)] - start[row]
