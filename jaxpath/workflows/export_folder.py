"""An export's folder: `model.safetensors` and `config.json`."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

import jaxpath
from jaxpath.atomic import file_digest, replacing, write_json
from jaxpath.data.preprocessing import Preprocessing
from jaxpath.data.sources.listing import run_config
from jaxpath.errors import UserError, require_known_format
from jaxpath.models import exported
from jaxpath.models.backbones import describe, from_description
from jaxpath.models.classifier import Classifier
from jaxpath.models.vit import ViT
from jaxpath.models.weight_files import WEIGHTS_FILE
from jaxpath.workflows.predictor import Predictor
from jaxpath.workflows.run_folder import CONFIG_FILE

FORMAT_VERSION = 1


def is_export(folder: Path) -> bool:
    return "jaxpath" in run_config(folder)


def write_export(model: Predictor, folder: Path, for_timm: bool) -> None:
    classifier, backbone, size = model.classifier, model.classifier.backbone, model.preprocessing
    if for_timm:
        tensors, metadata = exported.to_timm(classifier, *model.networks.values())
        architecture = exported.timm_architecture(backbone, model.name)
    else:
        tensors, metadata = exported.to_own(dict(model.networks)), {}
        architecture = {"architecture": f"jaxpath_{model.name}"}
    pretrained = {
        "input_size": [3, size.image_size, size.image_size],
        "fixed_input_size": isinstance(backbone, ViT),
        "interpolation": "bicubic",
        "crop_pct": size.crop_fraction,
        "crop_mode": "center",
        "mean": backbone.mean,
        "std": backbone.std,
        "num_classes": len(model.classes),
        "classifier": exported.HEADS[type(backbone)],
    }
    with replacing(folder / WEIGHTS_FILE) as partial:
        contiguous = {name: np.array(tensor, order="C") for name, tensor in tensors.items()}
        partial.write_bytes(safetensors.numpy.save(contiguous, {"format": "pt", **metadata}))
        own = {
            "format_version": FORMAT_VERSION,
            "version": jaxpath.__version__,
            "layout": "timm" if for_timm else "jaxpath",
            "sha256": file_digest(partial),
            "name": model.name,
            "backbone": describe(backbone),
            "head": classifier.head,
            "probe": classifier.probe and not for_timm,
            "preprocessing": dataclasses.asdict(model.preprocessing),
            "tile_size": model.tile_size,
            "microns_per_pixel": model.microns_per_pixel,
        }
        config = architecture | {
            "num_classes": len(model.classes),
            "num_features": backbone.features,
            "label_names": model.classes,
            "pretrained_cfg": pretrained,
            "jaxpath": own,
        }
        write_json(folder / CONFIG_FILE, config)


def read_export(folder: Path) -> Predictor:
    config: dict[str, Any] = json.loads((folder / CONFIG_FILE).read_bytes())
    file = (folder / WEIGHTS_FILE).absolute()
    try:
        own = config["jaxpath"]
        require_known_format(folder, "export", own["format_version"], FORMAT_VERSION)
        if not file.is_file() or file_digest(file) != own["sha256"]:
            raise UserError(f"{file} is missing, or not the one that was exported. Copy it again.")
        backbone, classes = from_description(own["backbone"]), tuple(config["label_names"])
        if len(classes) != config["num_classes"]:
            raise ValueError("label_names must name every class")
        is_timms = own["layout"] == "timm"
        return Predictor(
            own["name"],
            classes,
            Classifier(backbone, len(classes), own["head"], own["probe"]),
            {"classifier": exported.from_timm(backbone, file)}
            if is_timms
            else exported.from_own(file),
            Preprocessing(**own["preprocessing"]),
            own["tile_size"],
            own["microns_per_pixel"],
        )
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(
            f"{folder / CONFIG_FILE} is damaged ({type(error).__name__}: {error})."
        ) from error
