from torch import nn


def build(num_classes, width=4):
    layers = [nn.Conv2d(3, width, 8, 8), nn.ReLU(), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(16 * width, num_classes))
