"""List a source for classify, with each zip of an export as a folder."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress

from fractal_librarian.archive.folders import EntryType, FolderEntries, join
from fractal_librarian.archive.records import Observation
from fractal_librarian.archive.sources import SourceFolder


class SourceListing:
    """Gives `walk` its folders. `recorded` returns the run's observation of a path."""

    def __init__(self, source: SourceFolder, recorded: Callable[[str], Observation | None]) -> None:
        self._source, self._recorded = source, recorded
        self.zips: set[str] = set()
        self._in_zip: dict[str, FolderEntries] = {}

    def scan(self, folder: str) -> FolderEntries:
        if folder in self.zips:
            self._in_zip = self._folders_in(folder)
        if folder in self._in_zip:
            return self._source.without_hidden(folder, self._in_zip.pop(folder))
        entries = self._source.scan(folder)
        for name, type_ in entries.items():
            if type_ is EntryType.FILE and self._is_opened(path := join(folder, name)):
                self.zips.add(path)
                entries[name] = EntryType.FOLDER
        return entries

    def _is_opened(self, path: str) -> bool:
        """A zip that was recorded whole, as release 0.1.0 did, stays whole."""
        if not self._source.is_export(path):
            return False
        with suppress(OSError):
            if (seen := self._recorded(path)) and seen.blake3:
                return seen.size != self._source.size(path)
        return True

    def _folders_in(self, path: str) -> dict[str, FolderEntries]:
        folders = defaultdict[str, FolderEntries](dict)
        for member in self._source.open_zip(path).members:
            inner, type_ = join(path, member), EntryType.FILE
            while inner != path:
                inner, _, name = inner.rpartition("/")
                folders[inner][name] = type_
                type_ = EntryType.FOLDER
        return folders
