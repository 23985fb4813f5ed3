"""Cuts a big result down to what a small context can hold, keeping its shape."""

from bisect import bisect_right
from collections.abc import Callable

from fractal_librarian.journal import Json, to_json

BUDGET = 6000
"""Characters of JSON: about 1,500 tokens."""
_SHOWN_OF_EACH_END = 1200


def cut(result: Json) -> tuple[Json, int | None]:
    """The result as it is sent, and its full length if it had to be cut."""
    length = len(text := to_json(result))
    if length <= BUDGET:
        return result, None
    for items, characters in ((64, 4000), (32, 2000), (16, 1000), (8, 500), (4, 250), (2, 120)):
        shorter = {key: _shorten(value, items, characters) for key, value in result.items()}
        if len(to_json(shorter)) <= BUDGET:
            return shorter, length
    return {"text": text[: BUDGET // 2]}, length


def cut_error(error: Json) -> tuple[Json, int | None]:
    """As `cut`, but a long text keeps its end too, where a program says what went wrong."""
    if (length := len(to_json(error))) <= BUDGET:
        return error, None
    shorter, end = dict(error), _SHOWN_OF_EACH_END
    for key, text in error.items():
        if isinstance(text, str) and (left_out := len(text) - 2 * end) > 0:
            shorter[key] = f"{text[:end]}\n[{left_out:,} characters left out]\n{text[-end:]}"
    return shorter, None if shorter == error else length


def most_that_fit(count: int, page: Callable[[int], Json]) -> int:
    """How many of `count` items make a page that needs no cutting. One, if none fits."""
    fitting = bisect_right(range(1, count + 1), BUDGET, key=lambda n: len(to_json(page(n))))
    return max(fitting, min(count, 1))


def _shorten(value: object, items: int, characters: int) -> object:
    match value:
        case str() if len(value) > characters:
            return value[:characters] + "…"
        case list():
            return [_shorten(item, items, characters) for item in value[:items]]
        case dict():
            kept = list(value.items())[: max(items, 24)]
            return {key: _shorten(item, items, characters) for key, item in kept}
    return value
