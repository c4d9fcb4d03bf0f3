"""The settings that every experiment starts from. `docs/configuration.md` describes each."""

from typing import Any

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from jaxpath.config.data import data_defaults

DEFAULT_BACKBONE = "resnet18"
# For the methods that do not choose their own from the data.
USUAL_SIZES = {"train.epochs": 9, "train.batch_size": 64}


def base_config() -> ConfigDict:
    """A placeholder that stays unset is filled in by the method, or else by `last_resorts`."""
    config = ConfigDict()
    config.seed = 0
    config.data = data_defaults()

    # An empty value is whatever the weights have.
    config.model = ConfigDict()
    config.model.name = placeholder(str)
    config.model.weights = placeholder(str)
    config.model.head = placeholder(str)
    config.model.sobel = placeholder(str)
    config.model.stem = ""
    config.model.patch_size = 0
    config.model.pool = ""
    config.model.mean = ()
    config.model.std = ()
    config.model.remat = False

    config.augment = ConfigDict()
    config.augment.weak = ("flip", "turn")
    config.augment.strong = ("stain",)  # Applied after the weak set.
    config.augment.jitter_strength = 0.4
    config.augment.stain_strength = 0.2
    config.augment.crop_areas = (0.2, 1.0)

    # A method's other keys are the fields of its class.
    config.method = ConfigDict()
    config.method.name = "rectify"

    config.pretrain = ConfigDict()
    config.pretrain.epochs = placeholder(int)
    config.pretrain.augment = placeholder(tuple)
    config.pretrain.view_size = 0  # The side of a cropped view; 0 is data.image_size.
    config.pretrain.batch_size = 128
    config.pretrain.accumulation = 1
    config.pretrain.optimizer = placeholder(str)
    config.pretrain.learning_rate = placeholder(float)
    config.pretrain.momentum = 0.9
    config.pretrain.second_momentum = placeholder(float)
    config.pretrain.weight_decay = placeholder(float)
    config.pretrain.schedule = "cosine"
    config.pretrain.ramp_share = 0.1

    config.train = ConfigDict()
    config.train.epochs = placeholder(int)
    config.train.mode = "finetune"
    config.train.batch_size = placeholder(int)
    config.train.accumulation = 1
    config.train.optimizer = "adamw"
    config.train.learning_rate = placeholder(float)
    config.train.layer_decay = placeholder(float)
    config.train.momentum = 0.9
    config.train.second_momentum = 0.999
    config.train.weight_decay = 1e-2
    config.train.schedule = "cosine"
    config.train.ramp_share = 0.3
    config.train.precision = "auto"
    config.train.assumed_noise_rate = placeholder(float)  # Unset, it is the audit's estimate.
    config.train.select = "last"
    return config


def last_resorts(config: ConfigDict) -> dict[str, Any]:
    """Values for the placeholders that neither the user nor the method sets."""
    tunes_given_vit = (
        names_a_vit(config.model.name)
        and config.model.weights != ""
        and config.train.mode == "finetune"
    )
    return {
        "model.name": DEFAULT_BACKBONE,
        "model.weights": "imagenet",
        "model.head": "linear",
        "model.sobel": "",
        "pretrain.epochs": 0,
        "pretrain.augment": (),
        "pretrain.optimizer": "adamw",
        "pretrain.learning_rate": 1e-3,
        "pretrain.second_momentum": 0.999,
        "pretrain.weight_decay": 0.0,
        "train.learning_rate": 1e-4 if tunes_given_vit else 1e-3,
        "train.layer_decay": 1.0,
    }


def names_a_vit(model_name: str | None) -> bool:
    return str(model_name or "").startswith("vit")
