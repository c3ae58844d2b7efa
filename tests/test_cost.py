"""The counters on operators that fvcore alone gets wrong, against counts made by hand."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional

from ablations.errors import HarnessError
from harness.measure.cost import tally
from harness.measure.dry_run import DryRun, dry_run
from harness.measure.fvcore_count import traced_macs


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class SelfAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention = nn.MultiheadAttention(8, 2, batch_first=True)

    def forward(self, x):
        tokens = x[0, :1]
        return self.attention(tokens, tokens, tokens, need_weights=False)[0]


def counted(model):
    image = torch.zeros(1, 3, 8, 8)
    return tally(model, image, dry_run(copy.deepcopy(model).to("meta"), image.to("meta")))


CASES = {
    "same padding": (nn.Conv2d(3, 4, 3, padding="same"), 64 * 4 * 27),
    "depthwise": (nn.Conv2d(3, 3, 3, stride=2, padding=1, groups=3), 16 * 3 * 9),
    "transposed": (nn.ConvTranspose2d(3, 5, 2, stride=2), 64 * 3 * 5 * 4),
    "attention": (Apply(lambda x: functional.scaled_dot_product_attention(x, x, x)), 3 * 2 * 8**3),
    "multi-head module": (SelfAttention(), 4 * 8**3 + 2 * 8**3),
    "broadcast product": (Apply(lambda x: x[0, 0] @ x), 3 * 8**3),
    "product with a vector": (Apply(lambda x: x[0, 0] @ x[0, 0, 0]), 64),
    "einsum": (Apply(lambda x: torch.einsum("...ij,...kj->...ik", x[..., :7], x[..., :7])), 1344),
    "norm and pooling": (nn.Sequential(nn.BatchNorm2d(3), nn.AdaptiveAvgPool2d(1)), 0),
}


@pytest.mark.parametrize(("model", "macs"), CASES.values(), ids=CASES)
def test_both_counters_give_the_count_made_by_hand(model, macs):
    with torch.no_grad():
        cost = counted(model)
    assert (cost.macs, cost.uncounted) == (macs, ())
    assert traced_macs(model, torch.zeros(1, 3, 8, 8)) == macs
    assert sum(part.macs for part in cost.operators if part.name != "other") == macs


def test_work_that_no_counter_knows_is_named():
    assert counted(Apply(lambda x: torch.fft.fft2(x).real)).uncounted == ("aten._fft_c2c",)


def test_counting_leaves_batchnorm_statistics_alone():
    model = nn.BatchNorm2d(3).train()
    counted(model)
    assert model.num_batches_tracked == 0


def test_counters_that_disagree_report_nothing():
    with pytest.raises(HarnessError, match="fvcore counts 768 MACs and torch counts 1"):
        tally(nn.Conv2d(3, 4, 1), torch.zeros(1, 3, 8, 8), DryRun(1, {}, {}, 0, ()))
