"""What all figures share. They are drawn on `Figure` objects, never through pyplot's state."""

import contextlib
import warnings
from collections.abc import Iterator
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from jaxpath.atomic import replacing

# Okabe and Ito's palette, which stays distinct under colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#F0E442")
LONGEST_NAME = 22


@contextlib.contextmanager
def house_style() -> Iterator[None]:
    """Users' text stays plain, and a PDF has the fonts that journals ask for."""
    style = {"text.parse_math": False, "pdf.fonttype": 42, "font.size": 9, "grid.alpha": 0.3}
    with matplotlib.rc_context(style), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def short(name: str, most: int = LONGEST_NAME) -> str:
    return name if len(name) <= most else f"{name[: most // 2]}…{name[1 - (most + 1) // 2 :]}"


def save_figure(figure: Figure, stem: Path, kinds: tuple[str, ...] = ("png", "pdf")) -> None:
    """Write `stem`.png for the screen and `stem`.pdf for a paper."""
    for kind in kinds:
        with replacing(stem.with_name(f"{stem.name}.{kind}")) as partial, house_style():
            figure.savefig(partial, format=kind, dpi=150)
        figure.set_layout_engine("none")  # Laying out again would double the time.
