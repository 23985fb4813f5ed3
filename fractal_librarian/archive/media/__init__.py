"""Read a photo's or a video's format, size and dates from its bytes."""

from fractal_librarian.archive.media.reader import read_media
from fractal_librarian.archive.media.tags import DateSource, EmbeddedDate, Reading, Taken

__all__ = ["DateSource", "EmbeddedDate", "Reading", "Taken", "read_media"]
