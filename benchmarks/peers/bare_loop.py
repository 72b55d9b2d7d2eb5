"""The thermometer MLP in a bare PyTorch loop, as many times as the argument says. Logs nothing."""

import sys

import torch
from torch import nn

from nnfit.data.thermometer import CELSIUS, READINGS

x, y = 0.1 * torch.tensor(READINGS)[:, None], torch.tensor(CELSIUS)[:, None]
for seed in range(int(sys.argv[1])):
    torch.manual_seed(seed)
    network = nn.Sequential(nn.Linear(1, 13), nn.Tanh(), nn.Linear(13, 1))
    optimizer = torch.optim.Adam(network.parameters(), 0.01)
    for _ in range(5000):
        optimizer.zero_grad()
        nn.functional.mse_loss(network(x), y).backward()
        optimizer.step()
