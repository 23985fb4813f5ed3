"""Split a list into numbered pages."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Generic, TypeVar

from fastapi import Query

from fractal_librarian.service.console.sessions import PageRequest

Item = TypeVar("Item")
PageNumber = Annotated[int, Query(ge=1)]


@dataclass(frozen=True)
class Page(Generic[Item]):
    items: Sequence[Item]
    total: int
    previous: str | None
    following: str | None


def page_of(
    visit: PageRequest, items: Sequence[Item], number: int, size: int, parameter: str = "page"
) -> Page[Item]:
    """Return one page, with links to its neighbours. Past the end, return the last page."""
    last = max((len(items) - 1) // size + 1, 1)
    number = min(number, last)

    def link(to: int) -> str | None:
        query = visit.request.url.include_query_params(**{parameter: to}).query
        return f"?{query}" if 0 < to <= last else None

    shown = items[(number - 1) * size : number * size]
    return Page(shown, len(items), link(number - 1), link(number + 1))
