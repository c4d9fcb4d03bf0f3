"""The CLJR paper's Table 5: its modules, by noise rate.

    python launch.py sweep --config cljr_table5

Sized for a GPU, and not run here.
"""

from jaxpath.config.grid import Grid
from jaxpath.configs.pcam_clean import get_config

__all__ = ["get_config", "get_grid"]


def get_grid() -> Grid:
    modules = ("history", "separation", "contrastive")
    rows = [
        "history",
        "separation",
        "history, separation",
        "history, contrastive",
        "separation, contrastive",
        ", ".join(modules),
    ]
    variants = {row: {f"method.{name}": name in row for name in modules} for row in rows}
    return Grid(
        variants={"none": {"method.name": "standard"}, **variants},
        axes={"data.noise.rate": (0.0, 0.05, 0.1, 0.2, 0.3, 0.4)},
        seeds=(1, 2, 3),
    )
