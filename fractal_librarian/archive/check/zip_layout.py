"""Prove that a zip's list of members accounts for all of its data.

Classify trusts the list. If the list omits a member, wiping the zip would lose that member.
"""

import os
import struct

from fractal_librarian.archive.zips import OpenZip

# A member's header ends with the lengths of the name and the extra field that follow it.
_HEADER = struct.Struct("<26xHH")
# A member's data may be followed by its CRC and sizes. That is too short to hold another member.
_MAX_DESCRIPTOR = 24


def lists_all_data(opened: OpenZip) -> bool:
    """Whether the members follow one another from the start of the file to the list itself."""
    end = 0
    for entry in sorted(opened.contents.infolist(), key=lambda each: each.header_offset):
        if not 0 <= entry.header_offset - end <= _MAX_DESCRIPTOR or end > opened.status.st_size:
            return False
        header = os.pread(opened.descriptor, _HEADER.size, entry.header_offset)
        if len(header) < _HEADER.size:
            return False
        end = entry.header_offset + len(header) + sum(_HEADER.unpack(header)) + entry.compress_size
    return 0 <= opened.contents.start_dir - end <= _MAX_DESCRIPTOR
