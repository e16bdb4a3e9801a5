"""Colored MNIST with girm.Penalty in a plain loop: python colored_mnist.py DATA_FOLDER [MECHANISM] [SEED]"""

import sys

import torch
from torch import nn
from torchvision.datasets import MNIST

import girm

folder = sys.argv[1]
mechanism = sys.argv[2] if len(sys.argv) > 2 else "irmv1"
torch.manual_seed(int(sys.argv[3]) if len(sys.argv) > 3 else 0)
ROWS, STEPS, SWITCH, WEIGHT = 14_000, 600, 240, 1e4  # as many rows as girm's runner trains on


def flipped(bits, probability):
    return bits ^ (torch.rand(len(bits)) < probability)


def environment(images, digits, agreement):
    """The label is noisy, and the colour, which is one of two channels, agrees with it so often."""
    label = flipped(digits >= 5, 0.25)
    colour = flipped(label, 1 - agreement)[:, None]
    grey = images[:, ::2, ::2].flatten(1) / 255
    return torch.cat([grey * colour, grey * ~colour], 1), label.float()[:, None]


train, test = MNIST(folder, download=True), MNIST(folder, train=False, download=True)
dealt = torch.randperm(60_000)[: 2 * ROWS].view(2, ROWS)
environments = [
    environment(train.data[i], train.targets[i], p) for i, p in zip(dealt, [0.8, 0.9], strict=True)
]
model = nn.Sequential(nn.Linear(392, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 1))
for layer in model[::2]:
    nn.init.xavier_uniform_(layer.weight)
    nn.init.zeros_(layer.bias)
loss_fn = nn.BCEWithLogitsLoss()
penalty = girm.Penalty(model, mechanism)

for step in range(STEPS):
    if step in (0, SWITCH):  # the gradient's scale jumps at the switch, so Adam starts afresh
        optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    rows = torch.randint(ROWS, (1024,))
    batches = [(x[rows], y[rows]) for x, y in environments]
    loss = sum(loss_fn(model(x), y) for x, y in batches) / len(batches)
    loss = loss + 1e-3 * sum(weights.square().sum() for weights in model.parameters())
    if step >= SWITCH:
        loss = loss + WEIGHT * penalty(batches, loss_fn)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

x, y = environment(test.data, test.targets, 0.1)
print(penalty)
print(f"Accuracy with the colours reversed: {100 * ((model(x) > 0) == y).float().mean():.1f}%")
