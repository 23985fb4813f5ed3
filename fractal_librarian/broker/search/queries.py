"""Reads a query, telling the file that it names from the work that it asks for.

"Add a line to /srv/notes.txt" asks for a tool that edits files, not for one about notes. So a
file's name stands for its type ("txt file"), and its own words count for little.
"""

import re
from dataclasses import dataclass

from fractal_librarian.broker.search.keywords import terms_of

_NAME_WEIGHT = 0.3
# A list is needed because `example.com` and `files.read` look like file names too.
_EXTENSIONS = (
    "bak c cfg conf cpp cs css csv doc docx env gif go gz h heic htm html ini ipynb java jpeg jpg "
    "js json jsonl jsx kt lock log md mov mp3 mp4 odt pdf php png ppt pptx py rb rs rst sh sql svg "
    "swift tar tex tmp toml ts tsv tsx txt wav webp xls xlsx xml yaml yml zip"
).replace(" ", "|")
# Only letters of scripts that use spaces, or a name would take in the sentence around it.
_PATH_CHAR = r"[\w\u00c0-\u052f.~/\\-]"
_URL_OR_FILE = re.compile(
    rf"""(?<!{_PATH_CHAR})(?:
        \w+://\S+
        | (?:[A-Z]:)?{_PATH_CHAR}*\.(?P<extension>{_EXTENSIONS})(?![\w/\\-]|\.\w)
    )""",
    re.ASCII | re.IGNORECASE | re.VERBOSE,
)
_FILE_OR_LIBRARY = re.compile(r"\w+\.js", re.IGNORECASE)


@dataclass(frozen=True)
class Query:
    text: str
    """The query, with each file's type in place of its name."""
    terms: dict[str, float]
    """The weight of each search term, up to 1."""


def parse_query(typed: str) -> Query:
    text = _URL_OR_FILE.sub(_file_type, typed)
    terms = dict.fromkeys(terms_of(typed), _NAME_WEIGHT) | dict.fromkeys(terms_of(text), 1.0)
    return Query(text, terms)


def _file_type(match: re.Match[str]) -> str:
    if not match["extension"]:
        return match[0]
    kept = match[0] if _FILE_OR_LIBRARY.fullmatch(match[0]) else match["extension"]  # Node.js
    return f"{kept} file"
