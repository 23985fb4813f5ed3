"""Read dates from an XMP packet or an XMP sidecar file."""

from contextlib import suppress
from xml.parsers import expat

from fractal_librarian.archive.media.binary import ByteRange
from fractal_librarian.archive.media.tags import RawTags

_RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns# RDF"
_SCHEMAS = {
    "exif": ("DateTimeOriginal", "DateTimeDigitized", "GPSTimeStamp"),
    "photoshop": ("DateCreated",),
    "tiff": ("DateTime",),
    "xap": ("CreateDate", "ModifyDate", "MetadataDate"),
}
_TAGS = {
    f"http://ns.adobe.com/{schema}/1.0/ {name}": f"XMP:{name}"
    for schema, names in _SCHEMAS.items()
    for name in names
}
_MAKE, _MODEL = (f"http://ns.adobe.com/tiff/1.0/ {name}" for name in ("Make", "Model"))


class _XmpHandler:
    """Collects top-level properties. Nested ones describe the files that this one was made from."""

    def __init__(self, found: RawTags) -> None:
        self._found = found
        self._depth = 0  # rdf:RDF is 1, a description 2, a property 3.
        self._text: list[str] = []

    def start(self, name: str, attributes: dict[str, str]) -> None:
        if self._depth or name == _RDF:
            self._depth += 1
        if self._depth == 2:
            for key, value in attributes.items():
                self._add(key, value)
        elif self._depth == 3:
            self._text.clear()

    def text(self, text: str) -> None:
        self._text.append(text)

    def end(self, name: str) -> None:
        if self._depth == 3:
            self._add(name, "".join(self._text).strip())
        self._depth = max(0, self._depth - 1)

    def _add(self, name: str, value: str) -> None:
        if name in _TAGS:
            self._found.add_date(_TAGS[name], value)
        elif name == _MAKE:
            self._found.add_device(make=value)
        elif name == _MODEL:
            self._found.add_device(model=value)


def read_xmp(packet: ByteRange, found: RawTags) -> None:
    """Read dates up to the first XML error, because packets are often padded or truncated."""
    data = packet.read()
    data = data[data.find(b"<") :]
    # From its first bracket on, ASCII in UTF-16 of either byte order looks little-endian.
    encoding = "utf-16-le" if data.startswith(b"<\0") else "utf-8"
    # A caption in some other encoding must not hide the dates after it.
    text = data.decode(encoding, "replace").replace("\0", "")
    if "<!ENTITY" in text:  # XMP needs no entities, and they can exhaust memory.
        return
    properties = _XmpHandler(found)
    parser = expat.ParserCreate("utf-8", " ")
    parser.buffer_text = True
    parser.StartElementHandler = properties.start
    parser.CharacterDataHandler = properties.text
    parser.EndElementHandler = properties.end
    with suppress(expat.ExpatError):
        parser.Parse(text, True)
