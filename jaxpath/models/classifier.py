"""A backbone with a head that names classes."""

from typing import Literal, NamedTuple

import flax.linen as nn
import jax
import numpy as np
from jaxtyping import Array, Float, Key

from jaxpath.models.base import Backbone, Images, Variables
from jaxpath.models.heads import neighbour_logits
from jaxpath.models.norm import Mask, Standardiser

TRAINED_HEADS = ("linear", "mlp")


class Outputs(NamedTuple):
    features: Float[Array, "batch features"]
    logits: Float[Array, "batch classes"]


class Classifier(nn.Module):
    """Classifies images in [0, 1].

    Attributes:
        head: "mlp" has a hidden layer as wide as the features. "knn" has no parameters, and
            reads the `features` and `labels` of the collection "voters".
        probe: Leave the backbone and its statistics as they are. Its features are then
            standardised, so that one learning rate suits any encoder.
    """

    backbone: Backbone
    num_classes: int
    head: Literal["linear", "mlp", "knn"] = "linear"
    probe: bool = False

    @nn.compact
    def __call__(self, images: Images, mask: Mask = None, *, train: bool) -> Outputs:
        x = features = self.backbone(images, mask, train=train and not self.probe)
        if self.head == "knn":
            voters = self.variables["voters"]
            logits = neighbour_logits(x, voters["features"], voters["labels"], self.num_classes)
            return Outputs(features, logits)
        if self.probe:
            x = features = jax.lax.stop_gradient(features) if train else features
            x = Standardiser(name="standardise")(x, mask, train=train)
        if self.head == "mlp":
            x = nn.gelu(nn.Dense(x.shape[-1], name="hidden")(x), approximate=False)
        return Outputs(features, nn.Dense(self.num_classes, name="output")(x))

    @nn.nowrap
    def with_new_head(self, backbone: Variables, key: Key[Array, ""]) -> Variables:
        """This classifier's variables, from its backbone's.

        The last layer starts small, so that the first steps do not undo pretrained features.
        """
        width = self.backbone.features
        zeros = np.zeros(width, np.float32)
        variables = {collection: {"backbone": tree} for collection, tree in backbone.items()}

        def dense(key: Key[Array, ""], outputs: int, deviation: float) -> Variables:
            kernel = deviation * jax.random.normal(key, (width, outputs))
            return {"kernel": kernel, "bias": np.zeros(outputs, np.float32)}

        if self.head == "knn":
            voters = {"features": zeros[None], "labels": np.zeros(1, np.int32)}
            return variables | {"voters": voters}
        variables["params"]["output"] = dense(key, self.num_classes, 0.01)
        if self.head == "mlp":
            variables["params"]["hidden"] = dense(jax.random.fold_in(key, 1), width, width**-0.5)
        if self.probe:
            statistics = variables.setdefault("batch_stats", {})
            statistics["standardise"] = {"mean": zeros, "var": zeros + 1, "count": zeros[0]}
        return variables


def with_temperature(variables: Variables, temperature: float) -> Variables:
    """A classifier's variables, changed so that its logits are divided by `temperature`."""
    if temperature == 1:
        return variables
    output = jax.tree.map(lambda leaf: leaf / temperature, variables["params"]["output"])
    return variables | {"params": variables["params"] | {"output": output}}
