"""Histopathology tile classifiers from noisy and scarce labels."""

import importlib
from typing import TYPE_CHECKING, Any

from jaxpath.errors import UserError
from jaxpath.process import tune_process

if TYPE_CHECKING:
    from jaxpath.cluster import join_cluster
    from jaxpath.workflows.audit import audit
    from jaxpath.workflows.check import check
    from jaxpath.workflows.compare import compare
    from jaxpath.workflows.configure import configure
    from jaxpath.workflows.embed import embed
    from jaxpath.workflows.evaluate import evaluate
    from jaxpath.workflows.export import export
    from jaxpath.workflows.load import load
    from jaxpath.workflows.predict import predict
    from jaxpath.workflows.sweep import sweep
    from jaxpath.workflows.tile import tile
    from jaxpath.workflows.train import train

__version__ = "0.1.0"
__all__ = [
    "UserError",
    "audit",
    "check",
    "compare",
    "configure",
    "embed",
    "evaluate",
    "export",
    "join_cluster",
    "load",
    "predict",
    "sweep",
    "tile",
    "train",
    "tune_process",
]


def __getattr__(verb: str) -> Any:
    """Import a verb on first use, which keeps JAX out of `--help` and config files."""
    if verb not in __all__:
        raise AttributeError(f"module 'jaxpath' has no attribute {verb!r}")
    module = "jaxpath.cluster" if verb == "join_cluster" else f"jaxpath.workflows.{verb}"
    return getattr(importlib.import_module(module), verb)
