import numpy as np
import pandas as pd
import pytest
import sklearn.metrics
from scipy.special import softmax

from jaxpath.errors import UserError
from jaxpath.evaluation import perturbation
from jaxpath.evaluation.intervals import metric_intervals
from jaxpath.evaluation.levels import Scored, pool
from jaxpath.evaluation.metrics import classification_metrics
from jaxpath.evaluation.operating_point import positive_class, probable_classes, threshold_for
from jaxpath.evaluation.scorecard import Scoring, Validation, scorecard
from jaxpath.report.wording import threshold_text


def scored(labels, tumour, **columns):
    rows = pd.DataFrame({"path": [f"{n}.png" for n in range(len(labels))], **columns})
    return Scored(rows, np.eye(2)[labels], np.transpose([1 - np.array(tumour), tumour]))


def test_intervals_match_a_plain_bootstrap_of_groups():
    rng = np.random.default_rng(0)
    groups, labels = np.repeat(np.arange(80), 12), rng.integers(3, size=960)
    skill = rng.normal(1.5, 1, 80)[groups, None]
    probs = softmax(skill * np.eye(3)[labels] + rng.normal(size=(960, 3)), 1)
    picks = (np.ravel(12 * rng.integers(80, size=(80, 1)) + np.arange(12)) for _ in range(600))
    draws = pd.DataFrame(classification_metrics(labels[p], probs[p], "abc") for p in picks)
    intervals = metric_intervals(labels, probs, pd.Series(groups))
    assert len(intervals) == 8
    for name in intervals.keys() - {"specificity"}:
        assert intervals[name] == pytest.approx(np.quantile(draws[name], [0.025, 0.975]), abs=0.008)
    by_tile = metric_intervals(labels, probs, pd.Series(range(960)))
    assert np.ptp(by_tile["accuracy"]) < 0.7 * np.ptp(intervals["accuracy"])


def test_no_errors_in_six_is_not_certainty():
    labels = np.arange(6) % 2
    low, high = metric_intervals(labels, np.eye(2)[labels], pd.Series(range(6)))["accuracy"]
    assert (low, high) == pytest.approx((0.61, 1), abs=0.001)


def test_three_positives_in_a_thousand_are_not_certainty_either():
    labels = (np.arange(1000) < 3).astype(int)
    intervals = metric_intervals(labels, np.eye(2)[labels], pd.Series(range(1000)))
    assert intervals["accuracy"][0] > 0.99 and intervals["balanced_accuracy"][0] < 0.8


def test_a_printed_threshold_is_never_above_the_real_one():
    assert list(map(threshold_text, (0.99961239, 0.41666, 0.00123999))) == [
        "0.999612",
        "0.416",
        "0.00123",
    ]


def test_calibration_error_is_the_mean_gap_in_bins():
    tiles = scored([1, 1, 1, 0, 0, 0], [0.9, 0.9, 0.9, 0.9, 0.45, 0.45])
    error = classification_metrics(tiles.labels, tiles.probs, "ab")["calibration_error"]
    assert error == pytest.approx((4 * 0.15 + 2 * 0.45) / 6)


def test_pooling_follows_its_rule():
    tiles = scored([0, 0, 1, 0, 0, 1], [0.1, 0.2, 0.9, 0.3, 0.6, 0.5], slide=[*"aaabb", ""])
    mean, highest = (pool(tiles, "slide", rule, 1) for rule in ("mean", "max"))
    assert (mean.labels.tolist(), highest.labels.tolist()) == ([0], [1, 0])
    np.testing.assert_allclose([*mean.probs[:, 1], *highest.probs[:, 1]], [0.45, 0.9, 0.6])
    np.testing.assert_allclose(highest.probs.sum(1), 1)


@pytest.mark.parametrize("seed", range(5))
def test_the_threshold_is_the_highest_that_reaches_the_sensitivity(seed):
    rng = np.random.default_rng(seed)
    labels, scores, target = rng.integers(2, size=80), rng.random(80).round(2), rng.random()
    _, reached, thresholds = sklearn.metrics.roc_curve(labels, scores, drop_intermediate=False)
    assert threshold_for(scores, labels, target) == thresholds[reached >= target][0]


def test_the_second_threshold_allows_for_wrong_validation_labels():
    rng = np.random.default_rng(0)
    classes = rng.integers(2, size=3000)
    margin = rng.normal(3 * classes - 1.5)
    labels, logits = classes ^ (rng.random(3000) < 0.2), np.transpose([0 * margin, 3 * margin])
    truth = probable_classes(logits, labels, np.zeros(3000, bool))
    called = margin >= threshold_for(margin, truth[:, 1], 0.95)
    assert called[classes == 1].mean() == pytest.approx(0.95, abs=0.03)
    assert (
        called[classes == 0].mean()
        < 0.2
        < 0.7
        < np.mean(margin[classes == 0] >= threshold_for(margin, labels, 0.95))
    )


def test_the_positive_class_is_named_or_plain():
    assert positive_class(("normal", "tumor"), None) == positive_class(("a", "b"), "b") == 1
    assert positive_class(("cancer", "non-cancer"), None) == 0
    assert (
        positive_class(("luad", "lusc"), None) is positive_class(("normal", "b", "c"), None) is None
    )
    with pytest.raises(UserError, match="tumor"):
        positive_class(("normal", "tumor"), "tumour")


def test_a_scorecard_has_levels_sites_and_reasons():
    columns = {"slide": list("aabbcc"), "patient": list("ppppqq"), "site": list("xxxxyy")}
    test = scored([0, 0, 1, 1, 1, 1], [0.1, 0.35, 0.8, 0.45, 0.2, 0.9], **columns)
    val = scored([1, 1, 0], [0.3, 0.7, 0.1])
    card = scorecard(
        test, Validation(val, val.truth[::-1]), ("normal", "tumor"), Scoring(sensitivity=1)
    )
    point = card["test"]["operating_point"]
    assert (point["threshold"], point["sensitivity"], point["specificity"]) == (0.3, 0.75, 0.5)
    assert (card["test"]["groups"], card["slide"]["n"], card["patient"]["mixed"]) == (2, 3, 1)
    assert card["test"]["operating_point_allowing_for_noise"]["threshold"] == 0.1
    assert card["slide"]["accuracy"] == 1
    assert "no positive" in card["slide"]["operating_point"]["undefined"]
    lone = card["sites"]["y"]
    assert lone["auroc"] is None and "one class" in lone["undefined"]["auroc"]
    assert not lone["intervals"] and "one patient" in lone["undefined"]["intervals"]


def test_the_eight_views_differ_and_the_shifts_do_what_they_say():
    images = np.random.default_rng(0).integers(60, 200, (2, 8, 8, 3), np.uint8)
    assert len({perturbation._view(number, images).tobytes() for number in range(8)}) == 8
    changed = {name: shift(images) for name, shift in perturbation.shifts(3).items()}
    assert changed["darker"].mean() < images.mean() < changed["paler"].mean()
    assert changed["blur 2 px"].std() < changed["blur 1 px"].std() < images.std() / 2
    assert perturbation.shifts(1)["paler"](images[..., :1]).shape == (2, 8, 8, 1)
