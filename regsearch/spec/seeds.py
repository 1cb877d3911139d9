"""The many seeds that follow from a study's one."""

import zlib


def derive_seed(*parts: object) -> int:
    """Below 2**31, which every generator takes, and the same in any process."""
    return zlib.crc32(repr(parts).encode()) >> 1
