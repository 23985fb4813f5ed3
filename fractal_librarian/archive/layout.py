"""The pattern that turns a date into a folder, such as `{year}/{month}`."""

import re
from dataclasses import dataclass
from functools import lru_cache

_FIELDS = ("{year}", "{month}", "{day}")
_DATE = re.compile(r"([0-9]{4})(?:-([0-9]{2})(?:-([0-9]{2}))?)?")
# A name cannot start with `_` as the archive's own folders do, and is valid on exFAT and SMB.
_EDGE = r"(?:[^\W_]|\{(?:year|month|day)\})"
_NAME = re.compile(rf"{_EDGE}(?:[-_. ]*{_EDGE})*")
_MAX_LENGTH = 60


@dataclass(frozen=True)
class Layout:
    """Raises ValueError, with the fix, if the pattern is not valid."""

    pattern: str = "{year}/{month}"

    def __post_init__(self) -> None:
        fields = tuple(dict.fromkeys(re.findall(r"\{\w*\}", self.pattern)))
        if not (
            len(self.pattern) <= _MAX_LENGTH
            and all(map(_NAME.fullmatch, self.pattern.split("/")))
            and fields
            and fields == _FIELDS[: len(fields)]
        ):
            raise ValueError(
                f"{self.pattern!r} is not a layout. Give {{year}}, then {{month}} and {{day}} if "
                "you want them, joined by / - _ . or a space, as in '{year}/{year}-{month}-{day}'"
            )

    def folder(self, taken: str | None) -> str | None:
        """Return the folder for an ISO date. For a year or a month, the pattern is cut short."""
        date = _DATE.match(taken or "")
        return _folder(self.pattern, date.groups()) if date else None


@lru_cache(maxsize=4096)
def _folder(pattern: str, date: tuple[str | None, ...]) -> str:
    for field, value in zip(_FIELDS, date, strict=True):
        if not value and field in pattern:
            above, _, name = pattern.partition(field)[0].rpartition("/")
            # Drop a folder that would add nothing, such as the second one in `1998/1998`.
            if any(each in name and each not in above for each in _FIELDS):
                pattern = f"{above}/{name}".strip("/-_. ")
            else:
                pattern = above
    return pattern.format_map(dict(zip(("year", "month", "day"), date, strict=True)))
