"""The library's messages, in the words of the command line."""

import re
from dataclasses import fields

from bayestpp.cli import options

_KEYWORDS = [f.name for group in (options.Reading, options.Fitting) for f in fields(group)]
_KEYWORDS += ["within", "min_magnitude", "at_step", "max_events"]
_FLAGS = {name: f"--{name.replace('_', '-')}" for name in _KEYWORDS} | {"D": "--num-types"}
_PHRASES = {
    "dayfirst=True or dayfirst=False": "--dayfirst or --monthfirst",
    "overwrite=True": "--force",
    "read_events(unit=...)": "--unit",
    "TokenRoles(has_origin=True), or start= in read_events": "--start",
    " in read_events": "",
    "Raise draws and warmup": "Raise --draws and --warmup",
    "Raise draws": "Raise --draws",
    "Raise steps": "Raise --steps",
}
_KEYWORD = re.compile(
    r"(?<!\w)'[^']*'"  # a user's own text, which stays as it is
    rf"|(?<![\w./-])(?P<name>{'|'.join(_FLAGS)})\b(?!\.\w)(?P<equals>=(?P<value>(?=[\w'\"-]))?)?"
)


def as_options(message: str) -> str:
    """A message of the library, with its Python keywords spelt as options."""

    def spell(found: re.Match[str]) -> str:
        if not found["name"] or not (found["equals"] or "_" in found["name"]):
            return found[0]
        return _FLAGS[found["name"]] + " " * (found["value"] is not None)

    for phrase, replacement in _PHRASES.items():
        message = message.replace(phrase, replacement)
    return _KEYWORD.sub(spell, message)
