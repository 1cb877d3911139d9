"""NumPy archives, and images in any of the usual layouts."""

import zipfile
from pathlib import Path

import numpy as np

from regsearch.data.limits import check_file
from regsearch.data.names import listed
from regsearch.data.tables import reading
from regsearch.errors import InputError

# Grey, grey with alpha, colour, colour with alpha.
_MOST_CHANNELS = 4


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """The arrays of an .npz file by lower-case name; that of an .npy file is `x`."""
    with reading(path):
        check_file(path, path.stat().st_size)
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                check_file(path, sum(member.file_size for member in archive.infolist()))
        try:
            with path.open("rb") as file:
                loaded = np.load(file, allow_pickle=False)
                if isinstance(loaded, np.ndarray):
                    return {"x": loaded}
                return {name.lower(): np.asarray(loaded[name]) for name in loaded.files}
        except (ValueError, MemoryError):
            raise InputError(
                "It is not a NumPy file of plain arrays. Arrays of Python objects are never "
                "loaded, since that could run code: save numbers or strings with numpy.savez."
            ) from None


def pick(arrays: dict[str, np.ndarray], *names: str) -> np.ndarray:
    """The first of these arrays that the file has."""
    for name in names:
        if name in arrays and arrays[name].ndim:
            return arrays[name]
    raise InputError(f"There is no array {names[0]!r}. The arrays are {listed(arrays) or 'none'}.")


def image_shape(x: np.ndarray) -> tuple[int, ...]:
    """(channels, height, width), from (N, H, W), (N, H, W, C) or (N, C, H, W)."""
    if x.ndim == 3:
        return (1, *x.shape[1:])
    if x.ndim != 4:
        raise InputError(f"x must have 2 axes for a table, or 3 or 4 for images; got {x.shape}.")
    first, _, last = x.shape[1:]
    channels_last = last < first or first == last <= _MOST_CHANNELS
    return (last, *x.shape[1:3]) if channels_last else x.shape[1:]


def brightest(images: np.ndarray) -> np.ndarray:
    """(N, C, H, W) -> (N,), which shows the scale that pixels are on."""
    return images.max(axis=(1, 2, 3)).astype(np.float64)


def as_images(x: np.ndarray, shape: tuple[int, ...], as_bytes: bool) -> np.ndarray:
    """(N, *shape), as uint8 or float32."""
    if x.dtype.kind not in "biuf":
        raise InputError(f"Images must be an array of numbers, not of {x.dtype}.")
    given = x.shape
    if x.ndim == 2 or (x.ndim == 3 and (1, *x.shape[1:]) != shape):
        x = x[None]
    if x.ndim == 3:
        x = x[:, None]
    elif x.ndim == 4 and image_shape(x) == (x.shape[3], *x.shape[1:3]) == shape:
        x = x.transpose(0, 3, 1, 2)
    if x.shape[1:] != shape:
        raise InputError(f"Images must have (channels, height, width) {shape}; got {given}.")
    if as_bytes and x.dtype != np.uint8:
        if not ((x >= 0) & (x <= 255) & (x % 1 == 0)).all():
            raise InputError("The model was trained on pixels that are whole numbers, 0 to 255.")
        x = x.astype(np.uint8)
    if not as_bytes:
        with np.errstate(over="ignore"):
            x = x.astype(np.float32, copy=False)
        if not np.isfinite(x).all():
            image = np.argmin(np.isfinite(x).all(axis=(1, 2, 3)))
            raise InputError(f"Image {image} has a pixel that is missing or infinite.")
    return np.ascontiguousarray(x)
