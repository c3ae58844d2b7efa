"""1x1 convolution for the CPU as a matrix product, where that is the faster of the two."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class PointwiseConv2d(nn.Conv2d):
    """oneDNN reorders a convolution's weights on every call, which few positions cannot repay."""

    @staticmethod
    def covers(conv: nn.Conv2d) -> bool:
        plain = conv.groups == 1 and conv.padding == (0, 0)
        return plain and conv.kernel_size == conv.stride == (1, 1)

    def forward(self, x: Tensor) -> Tensor:
        faster = x.shape[2:] == (1, 1) or torch.is_autocast_enabled("cpu")
        # The product comes out channels-last, which a model in plain layout may not survive.
        if not (faster and x.is_contiguous(memory_format=torch.channels_last)):
            return super().forward(x)
        out = functional.linear(x.permute(0, 2, 3, 1), self.weight.flatten(1), self.bias)
        return out.permute(0, 3, 1, 2)
