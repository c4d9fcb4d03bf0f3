"""`export`: write a model that travels without its run."""

import dataclasses
import logging
from pathlib import Path

from jaxpath.errors import UserError, unknown_name
from jaxpath.models.exported import why_not_timm
from jaxpath.models.weight_files import WEIGHTS_FILE
from jaxpath.workflows.export_folder import is_export, write_export
from jaxpath.workflows.load import Trained, load
from jaxpath.workflows.run_folder import CONFIG_FILE

logger = logging.getLogger(__name__)


def export(run: Trained, out: str | Path, network: str | None = None) -> Path:
    """Write `model.safetensors` and `config.json`, which timm loads if it has the architecture.

    Args:
        out: A folder. An earlier export there is replaced.
        network: Of a method that averages two networks, the one to export alone.
    """
    model, folder = load(run).model, Path(out).expanduser()
    taken = [name for name in (CONFIG_FILE, WEIGHTS_FILE) if (folder / name).exists()]
    if taken and not is_export(folder):
        raise UserError(f"{folder / taken[0]} is not an earlier export's. Choose another --out.")
    if network is not None:
        if network not in model.networks:
            raise unknown_name("network", network, model.networks)
        model = dataclasses.replace(model, networks={network: model.networks[network]})
    lacks = why_not_timm(model.classifier, model.name, len(model.networks))
    write_export(model, folder, for_timm=not lacks)
    if lacks:
        one = f" --network {min(model.networks)} exports one alone." * (len(model.networks) > 1)
        logger.info("timm lacks %s, so only jaxpath loads this export.%s", lacks, one)
    return folder
