"""Weight decay, the new head's rate, late gradients, and drop path in timm's models."""

import copy
from pathlib import Path

import pytest
import timm
import torch
from timm.optim import param_groups_weight_decay
from torch import nn

from ablations import catalogue, protocols
from ablations.models import build
from ablations.models.from_timm import takes_drop_path
from harness import HarnessError
from harness.core.network import Network
from harness.model.loading import build_with_weights
from harness.model.weights import local
from harness.train.optimizer import make_optimizer
from harness.train.state import State

CPU = torch.device("cpu")
MODERN, CLASSIC, FINETUNE = (
    protocols.protocol("quick").recipes[name] for name in ("modern", "classic", "finetune")
)


def undecayed_matrices(model, recipe=MODERN):
    groups = make_optimizer(model, recipe).param_groups
    exempt = {p for group in groups if not group["weight_decay"] for p in group["params"]}
    return {name for name, p in model.named_parameters() if p in exempt and p.ndim > 1}


@pytest.mark.parametrize("recipe", [MODERN, CLASSIC])
@pytest.mark.parametrize("name", ["vit-tiny", "swin-tiny-abs-rel-pos", "cvt-13-pos-all"])
def test_built_in_tables_and_tokens_get_no_decay(name, recipe):
    model = build(catalogue.variant(name).model.scaled(0.25), 10, 32)
    tables = {n for n, _ in model.named_parameters() if not n.endswith((".weight", ".bias"))}
    assert len(tables) >= 2
    assert undecayed_matrices(model, recipe) == tables


@pytest.mark.parametrize(
    "name", ["test_vit", "swin_tiny_patch4_window7_224", "deit_tiny_distilled_patch16_224"]
)
def test_decay_is_timms_even_inside_a_users_wrapper(name):
    with torch.device("meta"):
        model = timm.create_model(name)
    groups = param_groups_weight_decay(model, 0.05, no_weight_decay_list=model.no_weight_decay())
    exempt = {p for group in groups if not group["weight_decay"] for p in group["params"]}
    expected = {f"0.{n}" for n, p in model.named_parameters() if p in exempt and p.ndim > 1}
    assert undecayed_matrices(nn.Sequential(model)) == expected != set()


def test_a_users_tables_are_known_by_name_or_by_no_weight_decay():
    class Part(nn.Module):
        def __init__(self):
            super().__init__()
            for name in ("pos_embedding", "cls", "register_tokens", "prototypes", "token_mixer"):
                self.register_parameter(name, nn.Parameter(torch.ones(2, 2)))
            self.position_embeddings = nn.Embedding(2, 2)
            self.pos_embed = nn.Conv2d(2, 2, 1)  # a layer, and no table
            self.gate, self.left_mlp, self.scaler = (nn.Linear(2, 2) for _ in range(3))

        def no_weight_decay(self):
            return {"prototypes", "gate", "*_mlp.weight"}

        def no_weight_decay_keywords(self):
            return {"scale"}

    assert undecayed_matrices(nn.Sequential(Part())) == {
        *("0.pos_embedding", "0.cls", "0.register_tokens", "0.position_embeddings.weight"),
        *("0.prototypes", "0.gate.weight", "0.left_mlp.weight", "0.scaler.weight"),
    }


@pytest.mark.parametrize("momentum", [0.0, 0.9])
def test_late_first_gradients_step_as_plain_sgd_does_across_a_resume(momentum):
    recipe = CLASSIC.model_copy(update={"momentum": momentum})
    ours = nn.ModuleList(nn.Linear(3, 3) for _ in range(3))
    theirs, x = copy.deepcopy(ours), torch.randn(4, 3)
    oracle = torch.optim.SGD(
        theirs.parameters(), 0.1, momentum, weight_decay=recipe.weight_decay, foreach=False
    )
    state = State(ours, recipe, CPU)
    for used in ([0], [0, 1], [1], [0, 1, 2], [2]):
        for model in (ours, theirs):
            sum(model[n](x).square().mean() for n in used).backward()
        state.take_step(0.1, torch.zeros(()))
        oracle.step()
        oracle.zero_grad()
        snapshot, state = state.snapshot(), State(ours, recipe, CPU)
        state.restore(snapshot)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_only_the_new_head_starts_small_and_moves_faster():
    Path("net.py").write_text(
        "from torch import nn\n"
        "class Net(nn.Module):\n"
        "    def __init__(self, num_classes):\n"
        "        super().__init__()\n"
        "        self.out, self.body = nn.Linear(4, num_classes), nn.LazyLinear(4)\n"
        "    def forward(self, x):\n"
        "        return self.out(self.body(x.mean((2, 3))))\n"
    )
    saved = {"body.weight": torch.ones(4, 3), "body.bias": torch.ones(4)}
    torch.save(saved | {"out.weight": torch.ones(7, 4), "out.bias": torch.ones(7)}, "start.pt")
    # The last layer in the file is as wide as the classes, and is not the head.
    network = Network(model=catalogue.variant("net.py:Net").model, image_size=32, classes=4)
    recipe = FINETUNE.model_copy(update={"weight_decay": 0.0})
    model = build_with_weights(network, local(Path("start.pt")), recipe)
    assert torch.equal(model.body.weight, saved["body.weight"])
    assert 0 < model.out.weight.abs().max() <= 0.5e-3
    before = copy.deepcopy(model.state_dict())
    for parameter in model.parameters():
        parameter.grad = torch.ones_like(parameter)
    State(model, recipe, CPU).take_step(0.01, torch.zeros(()))
    assert recipe.head_rate_factor > 1
    for name, tensor in model.state_dict().items():
        rate = 0.01 * (recipe.head_rate_factor if name.startswith("out") else 1)
        torch.testing.assert_close(before[name] - tensor, torch.full_like(tensor, rate))


def test_a_head_rate_is_refused_where_it_could_not_act():
    with pytest.raises(HarnessError, match="only in fine-tuning"):
        make_optimizer(nn.Linear(2, 2), MODERN.model_copy(update={"head_rate_factor": 10.0}))


@pytest.mark.parametrize(
    ("name", "takes"),
    [("densenet121", False), ("vgg11", False), ("test_resnet", True), ("test_vit", True)],
)
def test_timm_models_build_whether_or_not_they_take_drop_path(name, takes):
    spec = catalogue.variant(f"timm:{name}").model
    with torch.device("meta"):
        model = build(spec, 3, 32, MODERN.model_copy(update={"drop_path": 0.2}))
        assert model(torch.zeros(2, 3, 32, 32)).shape == (2, 3)
    assert takes_drop_path(spec) == takes


def test_a_recipe_without_drop_path_turns_off_a_timm_models_own():
    with torch.device("meta"):
        model = build(catalogue.variant("timm:swin_tiny_patch4_window7_224").model, recipe=MODERN)
    assert not any(getattr(module, "drop_prob", 0) for module in model.modules())


def test_muon_is_torchs_on_hidden_matrices_and_adamw_elsewhere():
    torch.manual_seed(0)
    ours = nn.Sequential(
        *(nn.Linear(a, b) for a, b in [(5, 8), (8, 16), (16, 8), (8, 16), (16, 3)])
    )
    theirs = copy.deepcopy(ours)
    recipe = MODERN.model_copy(update={"optimizer": "muon", "learning_rate": 0.01})
    hidden = [layer.weight for layer in theirs[1:-1]]
    groups = [
        {"params": [theirs[0].weight, theirs[-1].weight], "weight_decay": recipe.weight_decay},
        {"params": [layer.bias for layer in theirs], "weight_decay": 0},
    ]
    oracles = [
        torch.optim.Muon(hidden, 0.01, recipe.weight_decay, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(groups, 0.01),
    ]
    start, optimizer = copy.deepcopy(ours), make_optimizer(ours, recipe)
    for _ in range(5):
        for one, other in zip(ours.parameters(), theirs.parameters(), strict=True):
            one.grad = torch.randn_like(one)
            other.grad = one.grad.clone()
        for each in (optimizer, *oracles):
            each.step()
    for first, one, other in zip(*(m.parameters() for m in (start, ours, theirs)), strict=True):
        assert (one - other).norm() < 0.03 * (other - first).norm()  # torch's is in bf16


def test_fan_in_weights_keep_a_signals_size():
    recipe = MODERN.model_copy(update={"init": "fan_in"})
    block = build(catalogue.variant("convnext-step8").model, recipe=recipe).stage2.block1.branch
    for layer in (block.spatial, block.to_hidden, block.to_output):
        out = layer(torch.randn(2, layer.in_channels, 16, 16))[..., 3:-3, 3:-3]
        assert out.std().item() == pytest.approx(1, abs=0.05)
