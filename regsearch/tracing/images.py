"""What must move along with the images under `shift` and `flip`, or why they can't move."""

import re
from dataclasses import dataclass

from torch import Tensor

from regsearch.tracing.inputs import Inputs, Site
from regsearch.tracing.nested import Path, path_name
from regsearch.tracing.roles import ancestors

_CLASS_LOSS = re.compile(r".*(cross_entropy|kl_div|nll_loss|margin_loss).*")
# Something smaller than the image, and than this, is more likely a list of points than a map.
SMALLEST_MAP = 7


@dataclass(frozen=True)
class Images:
    # An input image, and then each other tensor of the batch that has its layout.
    sites: tuple[Site, ...] = ()
    # The reason, if nothing may move.
    fault: str | None = None
    # A map that is coarser than the image can be mirrored, but not moved by a pixel.
    coarse: str | None = None
    # A target of one number a row. It may be an age, which stays, or an angle, which wouldn't.
    number: str | None = None


def size_of(site: Site) -> tuple[int, int]:
    return site.shape[site.axes.index("h")], site.shape[site.axes.index("w")]


def _as_map(path: Path, x: Tensor, image: Site) -> Site | None:
    """The tensor as an image, if its sides are the image's times a whole number or over one."""
    height, width = size_of(image)
    rows = "b" * ("b" in image.axes)
    for axes in (image.axes, f"{rows}chw", f"{rows}hwc", f"{rows}hw"):
        if len(axes) == x.dim() and (rows or ... in path):
            site = Site("batch", path=path, shape=tuple(x.shape), axes=axes)
            own, across = size_of(site)
            coarse = own >= SMALLEST_MAP and height % own == 0
            if own * width == across * height and (own % height == 0 or coarse):
                return site
    return None


def _is_flat_map(size: int, image: Site) -> bool:
    height, width = size_of(image)
    return size % (height * width) == 0 or any(
        size * step**2 == height * width for step in range(2, height // SMALLEST_MAP + 1)
    )


def _left_behind(target: str) -> Images:
    return Images(
        fault=f"would move the images and not their target, {target}, which is neither a class "
        "nor an image."
    )


def find_images(inputs: Inputs) -> Images:
    graph, roles, read = inputs.graph, inputs.roles, inputs.in_batch()
    if not (images := [site for site in read if site.axes]):
        seen = f"{read[0].name} has shape {read[0].shape}" if read else "the network reads none"
        return Images(fault=f"needs images, and {seen}.")
    image = min(images, key=size_of)
    sites = {site.path: site for site in (image, *images)}
    classes = ancestors(
        value.node
        for node in roles.comparisons
        for value in node.sources
        if _CLASS_LOSS.fullmatch(node.op) and not value.learned
    )
    number, sequences = None, any("ctc" in node.op for node in roles.live)
    for path, x in graph.batch.items():
        node, pattern = graph.inputs[path], inputs.pattern(path)
        if pattern in sites:
            continue
        if site := _as_map(pattern, x, image):
            sites[pattern] = site
        elif node in roles.target or (path in graph.escaped and path not in inputs.paths):
            row = tuple(x.shape[... not in pattern :])
            flags = bool(((x == 0) | (x == 1)).all())
            if sequences or (
                ... not in pattern and x.shape[:1] != image.shape[:1] and "b" in image.axes
            ):
                return _left_behind(path_name(pattern))
            if all(size == 1 for size in row):
                quantity = x.is_floating_point() and not (flags or node in classes)
                if quantity and number:
                    return _left_behind(f"{number} and {path_name(pattern)}")
                number = path_name(pattern) if quantity else number
            elif (
                len(row) > 1
                or _is_flat_map(row[0], image)
                or not (flags or (node in classes and x.is_floating_point()))
            ):
                return _left_behind(path_name(pattern))
    if graph.has_text and not roles.target & set(graph.inputs.values()):
        return _left_behind("the batch's text")
    height = size_of(image)[0]
    coarse = next((site.name for site in sites.values() if size_of(site)[0] % height), None)
    return Images(tuple(sites.values()), coarse=coarse, number=number)
