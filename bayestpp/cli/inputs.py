"""From options to data sets and models."""

import ast
from dataclasses import replace
from math import inf
from pathlib import Path
from typing import Any

import bayestpp as tpp
from bayestpp.cli import output
from bayestpp.cli.options import Fitting, Reading, Validation
from bayestpp.errors import DataError, ModelError

_ROLES = ("context_types", "ignored_types", "absorbing_types")
_WRITTEN = {"sheet", "separator", "encoding", "decimal", "missing"}
_SCORES_ONLY = {"scores", "step", "item", "first_step", "last_step", "num_symbols"}
_OF_ONE_FILE = {"subjects", "subjects_sheet", "score_from", "sheet", "separator", "encoding"}
_OF_ONE_FILE |= {"decimal", "repeated_hour", *_ROLES}
_MOST_MISSED = 10  # so many expected events are all absent by chance once in 22,000 times
_WORDS = {"true": True, "false": False, "none": None}


def read(source: Path, reading: Reading) -> Any:
    """An event table or, given `scores`, a score table."""
    given = {name: x for name, x in reading.given().items() if x != ""}
    if given.get("separator") in ("tab", "\\t"):
        given["separator"] = "\t"
    if "scores" in given:
        return _read_scores(source, given)
    _refuse(given.keys() & _SCORES_ONLY, "is for score tables, so give scores= too.")
    roles = {name: given.pop(name) for name in _ROLES if name in given}
    data = tpp.read_events(source, **{"time": "time", **given})
    if not roles:
        return data
    roles = {name: types_of(data, listed) for name, listed in roles.items()}
    return data.replace(token_roles=replace(data.token_roles, **roles))


def read_validation(held_out: Validation, reading: Reading, training: Any) -> Any:
    """The validation table. It takes the training table's times only if its events fill them."""
    own = {name.removeprefix("validation_"): x for name, x in held_out.given().items()}
    if (source := own.pop("validation", None)) is None:
        raise DataError("The options that describe a validation table need --validation.")
    if reading.subjects and "subjects" not in own:
        raise DataError(f"Say which subjects {source.name} covers with --validation-subjects.")
    remedy = "Give its own window with --validation-start, -end and -score-from."
    try:
        data = read(source, replace(reading, **own))
    except DataError as error:
        raise DataError(f"In the validation table: {error} {remedy}") from error
    for name in ("score_from", "start", "end"):
        if name not in own and _is_time(getattr(reading, name) or ""):
            old, new = (_from_edge(x, name == "end") for x in (training, data))
            if (old < new.min(initial=inf)).sum() * len(data) / len(training) > _MOST_MISSED:
                raise DataError(f"{source.name} has no events near the fit's {name}=. {remedy}")
    return data


def _from_edge(data: Any, end: bool) -> Any:
    """How far each event that is not history lies from its window's start, or from its end."""
    import numpy as np

    since = data.times - np.nan_to_num(data.T_start)[data.sequence_index]
    return (data.T_obs[data.sequence_index] - data.times if end else since)[since >= 0]


def _read_scores(source: Path, given: dict[str, Any]) -> Any:
    allowed = _SCORES_ONLY | _WRITTEN | {"sequence", "label"}
    _refuse(given.keys() - allowed, "is for event tables, so it does not go with scores=.")
    names = given["scores"]
    names = names[0].split(",") if len(names) == 1 else names
    given["scores"] = [name or None for name in names]
    if "last_step" in given:
        given["last_step"] = number_or_text(given["last_step"])
    return tpp.read_scores(source, **given)


def _refuse(names: Any, reason: str) -> None:
    if names:
        raise DataError(f"{min(names)}= {reason}")


def types_of(owner: Any, listed: list[str]) -> list[Any]:
    """Types as typed: names, or else indices where the types have no names."""
    return listed if owner.type_names else [number_or_text(kind) for kind in listed]


def number_or_text(text: str) -> Any:
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return text


def remembered(reading: Reading) -> dict[str, Any]:
    """The options that hold for other tables of the same kind. A date as `end` does not."""
    given = {name: x for name, x in reading.given().items() if name not in _OF_ONE_FILE}
    if _is_time(given.get("end", "")):
        del given["end"]
    return given


def _is_time(text: str) -> bool:
    """Whether `text` is a number or a date, and not a word or a column such as end_2025."""
    import pandas as pd

    if not any(map(str.isdigit, text)):
        return False
    if not text[0].isalpha():
        return True
    return sum(map(str.isdigit, text)) > 2 and pd.notna(pd.to_datetime(text, errors="coerce"))


def first_step(posterior: Any, reading: Reading) -> int:
    """The number that the user's table gives to step 0."""
    kept = posterior.metadata.get("reading", {}) if posterior is not None else {}
    return int((kept | reading.given()).get("first_step", 0))


def data_for(posterior: Any, source: Path | None, reading: Reading, *, scoring: bool) -> Any:
    """A saved fit's own data, or a table read as that was unless `reading` says otherwise."""
    given = reading.given()
    _refuse(given.keys() & _ROLES, "was settled by the fit. Fit again to change it.")
    if source is None:
        check_no_table(reading)
        return posterior.data
    dropped = _OF_ONE_FILE if scoring else _OF_ONE_FILE | {"label", "last_step"}
    kept = {k: x for k, x in posterior.metadata.get("reading", {}).items() if k not in dropped}
    _check_complete(posterior, kept | given)
    data = read(source, Reading(**kept | given))
    if scoring and not (kept | given).keys() & {"scores", "score_from"} and "start" not in given:
        _check_opening(posterior, data, source)
    if not (scoring or (kept | given).keys() & {"end", "scores", "subjects"}):
        output.note(f"{source.name} is taken to end at its last event; --end gives a later time.")
    return data


def _check_complete(posterior: Any, given: dict[str, Any]) -> None:
    """Refuse to merge types or sequences only because no column was named."""
    if isinstance(posterior.data, tpp.StepData):
        _refuse({"scores"} - given.keys(), "is needed, as the fit is of a score table.")
    elif posterior.model.D > 1:
        _refuse({"mark"} - given.keys(), "is needed, as the fit has several types.")
    if len(posterior.data) > 1 and "scores" not in given:
        reason = "is needed, as the fit had several; give '' if the table is one sequence."
        _refuse({"sequence"} - given.keys(), reason)


def _check_opening(posterior: Any, data: Any, source: Path) -> None:
    """Refuse to score as a silence a part of the training period that a table leaves out."""
    old, new = posterior.model.windows(posterior.data), posterior.model.windows(data)
    closed = (old.end + old.shift).max()
    times = new.times + new.shift[new.data.sequence_index]
    if not len(times):
        return
    opened, first = (new.start + new.shift).min(), times.min()
    seen = old.times + old.shift[old.data.sequence_index]
    missed = ((opened < seen) & (seen < first)).sum() * len(new) / len(old)
    if opened < closed < first or missed > _MOST_MISSED:
        raise DataError(
            f"The events of {source.name} begin long after the fit's start, but would be scored "
            "from it. Say when their observation began with score_from=."
        )


def model_for(name: str | None, settings: list[str] | None, reading: Reading) -> Any:
    default = "gated_hmm" if reading.scores else "etas" if reading.magnitude else "hawkes"
    try:
        return tpp.create_model(name or default, **keywords(settings))
    except TypeError as error:
        raise ModelError(f"Cannot make the model {name or default} with --set: {error}.") from error


def check_no_table(reading: Reading, *allowed: str) -> None:
    _refuse(reading.given().keys() - set(allowed), "describes a table, but none was given.")


def fit_options(fitting: Fitting, data: Any) -> dict[str, Any]:
    given = fitting.given()
    if "resolution" in given:
        given["resolution"] = float(data.clock.durations(given["resolution"]))
    return given


def keywords(settings: list[str] | None) -> dict[str, Any]:
    """NAME=VALUE pairs. A value is a word, a Python literal, or a part or prior made of those."""
    found = {}
    for setting in settings or ():
        name, equals, text = (part.strip() for part in setting.partition("="))
        try:
            if not equals:
                raise ValueError("write it as NAME=VALUE")
            found[name.replace("-", "_")] = _value(ast.parse(text, mode="eval").body)
        except (SyntaxError, ValueError, TypeError) as error:
            reason = "it is not a value" if isinstance(error, SyntaxError) else str(error)
            raise ModelError(f"Cannot use {setting!r}: {reason.rstrip('.')}.") from error
    return found


def _value(node: Any) -> Any:
    match node:
        case ast.Name(id=word):
            return _WORDS.get(word.lower(), word)
        case ast.List(elts=items) | ast.Tuple(elts=items):
            values = [_value(item) for item in items]
            return values if isinstance(node, ast.List) else tuple(values)
        case ast.Dict(keys=keys, values=items):
            return {_value(key): _value(item) for key, item in zip(keys, items, strict=True)}
        case ast.Call(func=ast.Name(id=name), args=items, keywords=named):
            return _part(name)(*map(_value, items), **{str(x.arg): _value(x.value) for x in named})
    try:
        return ast.literal_eval(node)
    except ValueError as error:
        raise ValueError(f"{ast.unparse(node)} is not a number, a word or a list") from error


def _part(name: str) -> Any:
    """The only things that a setting can call: parts of models, and priors."""
    import pyro.distributions as dist
    from torch.distributions import Distribution

    ours = getattr(tpp, name) if name in tpp.__all__ else None
    if isinstance(ours, type) and ours.__module__.startswith("bayestpp.models"):
        return ours
    if isinstance(prior := getattr(dist, name, None), type) and issubclass(prior, Distribution):
        return lambda *values, **named: prior(
            *map(_tensor, values), **{key: _tensor(x) for key, x in named.items()}
        )
    if name == "slice":
        return slice
    raise ValueError(f"{name} is not a part of a model, or a Pyro distribution")


def _tensor(value: Any) -> Any:
    import torch

    return torch.tensor(value, dtype=torch.float64)
