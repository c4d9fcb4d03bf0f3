"""ResNet (He et al., 2016), with the stride on the 3x3 convolution as in torchvision and timm."""

import flax.linen as nn

from jaxpath.models.base import ConvNet, Images, Stem
from jaxpath.models.conv import Conv, FeatureMap
from jaxpath.models.norm import BatchNorm, Mask
from jaxpath.models.sobel import SOBEL_LAYERS

BOTTLENECK_EXPANSION = 4
STEMS = ("plain", "deep")


class ResidualBlock(nn.Module):
    width: int
    stride: int
    bottleneck: bool

    @nn.compact
    def __call__(self, x: FeatureMap, mask: Mask, *, train: bool) -> FeatureMap:
        def conv_norm(
            x: FeatureMap, suffix: str, features: int, size: int, stride: int = 1
        ) -> FeatureMap:
            x = Conv(features, size, stride, name=f"conv{suffix}")(x)
            return BatchNorm(dtype=x.dtype, name=f"norm{suffix}")(x, mask, train=train)

        if self.bottleneck:
            y = nn.relu(conv_norm(x, "1", self.width, 1))
            y = nn.relu(conv_norm(y, "2", self.width, 3, self.stride))
            y = conv_norm(y, "3", self.width * BOTTLENECK_EXPANSION, 1)
        else:
            y = nn.relu(conv_norm(x, "1", self.width, 3, self.stride))
            y = conv_norm(y, "2", self.width, 3)
        if x.shape != y.shape:
            x = conv_norm(x, "_shortcut", y.shape[-1], 1, self.stride)
        return nn.relu(x + y)


class ResNet(ConvNet):
    """Stages of `depths` blocks; each stage after the first halves the map and doubles `width`."""

    depths: tuple[int, ...]
    bottleneck: bool = False
    width: int = 64
    stem: str = "plain"
    sobel: str = "none"

    init_fan = "fan_out"

    @property
    def features(self) -> int:
        expansion = BOTTLENECK_EXPANSION if self.bottleneck else 1
        return self.width * 2 ** (len(self.depths) - 1) * expansion

    @property
    def depth(self) -> int:
        return len(self.depths)

    @nn.compact
    def feature_map(self, images: Images, mask: Mask = None, *, train: bool) -> FeatureMap:
        x = SOBEL_LAYERS[self.sobel](self.normalise(images))
        x = Stem(self.width, self.dtype, self.stem == "deep", name="stem")(x, mask, train=train)
        for stage, depth in enumerate(self.depths):
            for index in range(depth):
                block = ResidualBlock(
                    width=self.width * 2**stage,
                    stride=2 if stage > 0 and index == 0 else 1,
                    bottleneck=self.bottleneck,
                    name=f"stage{stage + 1}_{index}",
                )
                x = self.run_block(block, x, mask, train=train)
        return x
