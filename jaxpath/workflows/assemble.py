"""From a config and its tiles to a trainer."""

import functools
from collections.abc import Callable, Collection, Sequence

import jax.numpy as jnp
import optax
from ml_collections import ConfigDict

from jaxpath.augment.views import Augment, build_augment
from jaxpath.data.tiles import Tiles
from jaxpath.devices import Devices
from jaxpath.errors import require
from jaxpath.label_quality.assessment import Assessment
from jaxpath.methods.protocol import Pretraining, Task
from jaxpath.models.classifier import Classifier
from jaxpath.training.epoch import Feed
from jaxpath.training.loop import Trainer
from jaxpath.training.optimizers import build_optimizer
from jaxpath.workflows.configure import build_classifier, build_method
from jaxpath.workflows.starting_point import StartingPoint, starting_point


def choose_precision(config: ConfigDict, devices: Devices) -> str:
    if config.train.precision != "auto":
        return config.train.precision
    return "bfloat16" if devices.on_accelerator else "float32"


def _no_audit() -> Assessment:
    raise ValueError("This method needs build_trainer to be given an audit.")


def build_trainer(
    config: ConfigDict,
    num_classes: int,
    train_tiles: Tiles,
    val_tiles: Tiles,
    devices: Devices,
    pretraining_tiles: Tiles | None = None,
    start: StartingPoint | None = None,
    audit: Callable[[], Assessment] = _no_audit,
) -> Trainer:
    """By default, pretraining uses `train_tiles`, and the backbone is planned from the config."""
    train, pretrain, augment = config.train, config.pretrain, config.augment
    require(
        train.select == "last" or len(val_tiles) > 0,
        "train.select",
        train.select,
        "'last' when there are no validation tiles",
    )
    pretraining_tiles = (pretraining_tiles or train_tiles).without_labels()
    start = start or starting_point(config.model, config.data.image_size)
    dtype = jnp.dtype(choose_precision(config, devices))
    backbone = start.backbone.copy(dtype=dtype, remat=config.model.remat)
    classifier = build_classifier(config, backbone, num_classes)
    rate_share = functools.partial(_rate_share, classifier, train.layer_decay)
    task = Task(
        labels=train_tiles.labels,
        before_review=train_tiles.before_review,
        audit=audit,
        epochs=train.epochs,
        classifier=classifier,
        init_backbone=start.variables,
        optimizer=functools.partial(build_optimizer, train, rate_share=rate_share),
        weak=build_augment(augment.weak, augment),
        strong=build_augment(augment.weak + augment.strong, augment),
        dtype=dtype,
        pretraining=_pretraining(config, start, channels=pretraining_tiles.store.shape[-1]),
        assumed_noise_rate=train.assumed_noise_rate,
    )
    return Trainer(
        build_method(config).phases(task),
        Feed(pretraining_tiles, pretrain.batch_size, pretrain.accumulation),
        Feed(train_tiles, train.batch_size, train.accumulation),
        val_tiles,
        config.seed,
        devices,
    )


def _pretraining(config: ConfigDict, start: StartingPoint, channels: int) -> Pretraining:
    stage, least = config.pretrain, start.backbone.min_image_size
    side = stage.view_size or config.data.image_size
    require(side >= least, "pretrain.view_size", side, f"at least {least} for {config.model.name}")

    def optimizer(frozen: Collection[str]) -> optax.GradientTransformationExtraArgs:
        return build_optimizer(stage, rate_share=lambda path: float(path[0] not in frozen))

    def augment(more: Sequence[str]) -> Augment:
        return build_augment([*stage.augment, *more], config.augment, side)

    return Pretraining(stage.epochs, channels, optimizer, augment)


def _rate_share(classifier: Classifier, layer_decay: float, path: Sequence[str]) -> float:
    """Each layer of the backbone learns `layer_decay` times as fast as the one after it."""
    if path[0] != "backbone":
        return 1.0
    backbone = classifier.backbone
    layers_after = backbone.depth + 1 - backbone.layer_of(path[1])
    return 0.0 if classifier.probe else layer_decay**layers_after
