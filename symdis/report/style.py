"""Colors, markers and text formats that the summary, the tables and the figures share."""

import math
import re
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import product

import numpy as np

INK = "#1d2430"
MUTED = "#5b6575"
FAINT = "#dde1e7"
NOISE = "#9aa1ab"
ACCENT = "#0072b2"
HIGHLIGHT = "#d55e00"

# The Okabe-Ito palette without its yellow, then three of Paul Tol's colors. Markers and numbers encode the same label.
_CLUSTER_COLORS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#332288", "#999933", "#882255")
_CLUSTER_MARKERS = "os^Dv"
_PALETTE_BLOCK_SIZE = 64
_LIGHTNESS_RANGE = 0.42, 0.8  # in Oklab; darker colors look black, and lighter ones vanish on white
_CHROMA_RANGE = 0.06, 0.19  # gray is for noise, and saturated colors would dominate the others
# Björn Ottosson's Oklab: linear sRGB to cone responses, and their cube roots to (L, a, b).
_RGB_TO_LMS = np.array([[0.41222, 0.53633, 0.05145], [0.21190, 0.68070, 0.10740], [0.08830, 0.28172, 0.62998]])
_LMS_TO_LAB = np.array([[0.21045, 0.79362, -0.00407], [1.97800, -2.42859, 0.45059], [0.02590, 0.78277, -0.80868]])
_GAMMA = 2.2
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def get_cluster_color(label: int) -> str:
    return NOISE if label < 0 else _build_palette(_PALETTE_BLOCK_SIZE * (1 + label // _PALETTE_BLOCK_SIZE))[label]


@cache
def _build_palette(color_count: int) -> list[str]:
    """Extend `_CLUSTER_COLORS` by farthest-point sampling of the 12-bit colors in a perceptual color space."""
    colors = [*_CLUSTER_COLORS, *("#" + bytes(rgb).hex() for rgb in product(range(0, 256, 17), repeat=3))]
    rgb = np.frombuffer(bytes.fromhex("".join(colors).replace("#", "")), np.uint8).reshape(-1, 3) / 255
    lab = np.cbrt(rgb**_GAMMA @ _RGB_TO_LMS.T) @ _LMS_TO_LAB.T
    lightness, chroma = lab[:, 0], np.hypot(*lab[:, 1:].T)
    is_legible = (lightness == lightness.clip(*_LIGHTNESS_RANGE)) & (chroma == chroma.clip(*_CHROMA_RANGE))
    min_distances = np.where(is_legible, np.inf, -1)
    palette = []
    for position in range(color_count):
        index = position if position < len(_CLUSTER_COLORS) else int(min_distances.argmax())
        palette.append(colors[index])
        min_distances = np.minimum(min_distances, np.linalg.norm(lab - lab[index], axis=1))
    return palette


def get_cluster_marker(label: int) -> str:
    return "X" if label < 0 else _CLUSTER_MARKERS[label % len(_CLUSTER_MARKERS)]


def format_cluster_label(label: int) -> str:
    return "none" if label < 0 else str(label)


def format_cluster_name(label: int, names: Mapping[int, str]) -> str:
    """Return "Cluster 2", or "2 · Loyal" if it is in `names`. Names may repeat, so the number is always shown."""
    if label < 0:
        return "No cluster"
    return f"{label} · {truncate_name(names[label])}" if label in names else f"Cluster {label}"


def truncate_name(name: object, max_length: int = 80) -> str:
    """Return `name` as one printable line. The middle is elided, since names often differ only in their suffix."""
    text = _UNPRINTABLE.sub(" ", str(name))
    if len(text) <= max_length:
        return text
    suffix_length = max_length // 3
    return f"{text[: max_length - suffix_length - 1]}…{text[-suffix_length:]}"


def format_name_list(names: Sequence[object], max_items: int = 8) -> str:
    """Return the first `max_items` of `names` and the number of the rest, such as "a, b and 3 more"."""
    # Bidirectional isolates keep a right-to-left name from reordering the adjacent text.
    items = [name if name.isascii() else f"\u2068{name}\u2069" for name in map(truncate_name, names[:max_items])]
    if len(names) > max_items:
        items.append(f"{len(names) - max_items:,} more")
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def format_percent(fraction: float) -> str:
    """Return a whole percentage that is 0% or 100% only if `fraction` is 0 or 1."""
    if 0 < fraction <= 0.005:
        return "<1%"
    if 0.995 <= fraction < 1 - 1e-9:
        return ">99%"
    return f"{fraction:.0%}"


def format_decimal(value: float) -> str:
    return "–" if math.isnan(value) else f"{value:z.2f}"
