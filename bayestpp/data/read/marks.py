"""A column of marks as event types."""

import unicodedata
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from bayestpp import limits
from bayestpp.data.read.column import Column
from bayestpp.data.read.headers import loose
from bayestpp.data.roles import ROLE_LISTS, TokenRoles


def read_types(
    column: Column, names: Sequence[str] | None, D: int | None
) -> tuple[np.ndarray, list[str] | None]:
    """Each row's type, and the types' names; no names if the marks are indices.

    Whole numbers are indices if `D` or `names` says so, or if they start at 0 with few gaps.
    Others, such as 1, 2, 3 or 200, 404, 500, are codes: each is one type, named by its digits.
    """
    remedy = f"Is {column.name!r} an identifier? Then give it as sequence=, not as mark=."
    limits.check(len(column.factorized[1]), "MAX_TYPES", f"types in column {column.name!r}", remedy)
    codes, texts = column.categories()
    if names is not None:
        names = [unicodedata.normalize("NFC", str(name)) for name in names]
        if set(texts) <= set(names):
            return np.array([names.index(text) for text in texts], dtype=np.int64)[codes], names
    numbers = _whole_numbers(column, codes, texts)
    if names is not None:
        listed = np.isin(texts, names)
        by_index = numbers is not None and not any(name.isdigit() for name in names)
        known = numbers < len(names) if by_index and numbers is not None else listed
        column.refuse(~known[codes], f"is not one of type_names, {names}.")
        assert numbers is not None
        return numbers[codes], names
    if numbers is None:
        _refuse_near_twins(column, codes, texts)
        return codes, texts
    distinct = np.unique(numbers)
    if D is not None:
        column.refuse((numbers >= D)[codes], f"is not a type: with D={D} they run to {D - 1}.")
    elif len(distinct) and (distinct[0] > 0 or distinct[-1] >= max(10, 2 * len(distinct))):
        return np.searchsorted(distinct, numbers)[codes], [str(code) for code in distinct]
    return numbers.take(codes), None


def roles_by_code(roles: TokenRoles, names: Sequence[str] | None) -> TokenRoles:
    """Where types are numeric codes, a number in the roles is a code and not a position."""
    if not names or not all(str(name).isdigit() for name in names):
        return roles
    return replace(roles, **{key: list(map(str, getattr(roles, key))) for key in ROLE_LISTS})  # type: ignore[arg-type]


def _refuse_near_twins(column: Column, codes: np.ndarray, texts: list[str]) -> None:
    """Buy and "buy." are far more often one type typed two ways than two types."""
    seen: dict[str, int] = {}
    for k, text in enumerate(texts):
        if (twin := seen.setdefault(loose(text).rstrip(".") or text, k)) != k:
            rare, usual = sorted((k, twin), key=lambda kind: int((codes == kind).sum()))
            column.refuse(
                codes == rare,
                f"looks like another spelling of {texts[usual]!r}. Spell them alike or, if they "
                "are different types, list the types in type_names=.",
            )


def _whole_numbers(column: Column, codes: np.ndarray, texts: list[str]) -> np.ndarray | None:
    """The distinct marks as integers, or None if they are names (as 007 is)."""
    cells = pd.Series(texts, dtype=object)
    numeric = cells.str.fullmatch(r"[+-]?(0|[1-9][0-9]{0,14})([.,][0-9]*)?([eE][+-]?[0-9]+)?")
    absent = cells.str.lower().isin([word.lower() for word in column.spelling.missing])
    if not (numeric | absent).all() or (absent.any() and not numeric.any()):
        return None
    column.refuse(
        absent.to_numpy()[codes],
        "is missing. If it is the name of a type, list the types in type_names=.",
    )
    numbers = np.array([float(text.replace(",", ".")) for text in texts])
    column.refuse(
        ((numbers < 0) | (numbers != np.floor(numbers)) | (numbers > 2**53))[codes],
        "is not a type: types are names, or whole numbers from 0. If it is a name, list the "
        "types in type_names=; if it is a size, give the column as magnitude=.",
    )
    return numbers.astype(np.int64)
