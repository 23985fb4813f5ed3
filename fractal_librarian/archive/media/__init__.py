"""Read a photo's or a video's format, size and dates from its bytes."""

from fractal_librarian.archive.media.reader import read_media
from fractal_librarian.archive.media.tags import BestDate, DateSource, EmbeddedDate, ParsedMedia

__all__ = ["BestDate", "DateSource", "EmbeddedDate", "ParsedMedia", "read_media"]
