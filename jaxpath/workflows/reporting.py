"""Gathering what a report shows."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

import jaxpath
from jaxpath.augment.views import build_augment
from jaxpath.data.prepare import PreparedData
from jaxpath.data.tiles import Tiles
from jaxpath.devices import Devices
from jaxpath.errors import UserError
from jaxpath.evaluation.levels import Scored
from jaxpath.evaluation.saliency import explain
from jaxpath.label_quality.issues import SUMMARY_FILE
from jaxpath.models.sobel import SOBEL_LAYERS
from jaxpath.report import run_report
from jaxpath.report.pages import holds_no_other
from jaxpath.report.run_report import Evidence, Examples
from jaxpath.report.tile_rows import Images
from jaxpath.report.wording import SELECTIONS
from jaxpath.training.history import read_history
from jaxpath.training.illustration import illustrate
from jaxpath.workflows.assemble import build_trainer
from jaxpath.workflows.load import Run
from jaxpath.workflows.predictor import Predictor
from jaxpath.workflows.starting_point import StartingPoint

SAMPLED_TILES = 480


def require_room_for_report(folder: Path) -> None:
    """Refuse a folder where a report would replace anything of the user's."""
    pages = [folder / name for name in (run_report.REPORT_FILE, run_report.SHAREABLE_FILE)]
    taken = [page for page in pages if not holds_no_other(page, "report")]
    if not (folder / run_report.FIGURE_FOLDER / run_report.OWN_MARK).exists():
        figures = (folder / run_report.FIGURE_FOLDER).glob("*")
        taken += [each for each in figures if each.stem in run_report.FIGURES]
    if taken:
        raise UserError(f"{taken[0]} is not from an earlier report. Choose another --out.")


def report(
    trained: Run | Predictor,
    data: PreparedData,
    metrics: Mapping[str, Any],
    test: Scored | None,
    out: Path,
) -> None:
    test = test if test and len(test.rows) else None
    tiles = data.pretraining_tiles or data.tiles("train") or data.tiles("test")
    history = read_history(trained.folder) if isinstance(trained, Run) else []
    evidence = Evidence(
        classes=trained.classes,
        facts=_facts(trained, metrics, history),
        private=_private_facts(trained, data),
        rows=data.rows,
        metrics=metrics,
        history=history,
        galleries=_galleries(trained, tiles) if isinstance(trained, Run) else {},
        test=test,
        examples=test and _examples(trained.model, data.tiles("test"), test),
    )
    run_report.write_report(evidence, out)


def _facts(
    trained: Run | Predictor, metrics: Mapping[str, Any], history: list[dict[str, Any]]
) -> dict[str, str]:
    if not isinstance(trained, Run):
        return {"backbone": trained.name, "input": f"{trained.preprocessing.image_size} px"}
    config = trained.config
    minutes = sum(line["seconds"] for line in history) / 60
    facts = {
        "method": config.method.name,
        "backbone": config.model.name,
        "input": f"{config.data.image_size} px",
        "training": f"{len(history)} epochs in {minutes:.1f} minutes, seed {config.seed}",
    }
    if trained.snapshots:
        facts["epoch scored"] = f"{metrics['epoch']}, {SELECTIONS[config.train.select]}"
    if config.data.noise.rate:
        facts["injected noise"] = f"{config.data.noise.rate:.0%}, {config.data.noise.kind}"
    if (trained.folder / SUMMARY_FILE).exists():
        facts["training labels"] = json.loads((trained.folder / SUMMARY_FILE).read_bytes())[
            "verdict"
        ]
    if config.data.path.startswith("synthetic:"):
        facts["training tiles"] = "synthetic"
    return facts | {"jaxpath": jaxpath.__version__}


def _private_facts(trained: Run | Predictor, data: PreparedData) -> dict[str, str]:
    facts = {"data": data.description}
    if isinstance(trained, Run):
        config = trained.config
        facts |= {"trained on": config.data.path, "first weights": config.model.weights or "random"}
    return facts


def _examples(model: Predictor, tiles: Tiles, test: Scored) -> Examples:
    sample = np.random.default_rng(0).permutation(len(tiles))[:SAMPLED_TILES]
    errors = np.flatnonzero(test.probs.argmax(1) != test.labels)
    errors = errors[np.argsort(-test.probs[errors].max(1), kind="stable")][: run_report.MOST_ERRORS]
    shown = np.concatenate([sample, errors])
    images = tiles.images(shown)
    explanation = explain(model.classifier, model.networks[min(model.networks)], images)
    scored = Scored(test.rows.iloc[shown], test.truth[shown], test.probs[shown])
    return Examples(scored, images, explanation, len(sample))


def _galleries(run: Run, tiles: Tiles) -> dict[str, Mapping[str, Images]]:
    config, tiles = run.config, tiles.sample(run_report.TILES_IN_A_ROW)
    pixels = tiles.images(np.arange(len(tiles)))
    recipes = {"Weak": config.augment.weak}
    if run.pretrained:
        recipes["Pretraining"] = config.pretrain.augment
    else:
        recipes["Strong"] = config.augment.weak + config.augment.strong

    @jax.jit
    def views(pixels: jax.Array) -> list[Float[jax.Array, "tiles side side channels"]]:
        keys = jax.random.split(jax.random.key(0), (len(recipes), len(pixels)))
        augments = (build_augment(names, config.augment) for names in recipes.values())
        return [augment(own, pixels) for augment, own in zip(augments, keys, strict=True)]

    rows = {"Tile": pixels / 255, **dict(zip(recipes, jax.device_get(views(pixels)), strict=True))}
    if getattr(run.record.backbone, "sobel", "none") != "none":
        edges = np.asarray(jax.jit(SOBEL_LAYERS["polar"])(rows["Tile"]))[..., :1]
        rows["Sobel"] = edges / max(np.quantile(edges, 0.99), 1e-6)
    galleries: dict[str, Mapping[str, Images]] = {"augmentation": rows}
    if run.pretrained:
        start = StartingPoint(run.record.backbone, "")
        trainer = build_trainer(config, len(run.classes), tiles, tiles, Devices(), start=start)
        if pictures := illustrate(trainer.phases[0], run.pretrained, tiles):
            galleries["reconstructions"] = pictures
    return galleries
