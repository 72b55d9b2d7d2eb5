"""Optuna, with its default sampler, driving a bare PyTorch loop. Logs and saves nothing."""

import json
import math
import sys

import numpy as np
import optuna
import torch
from torch import nn

ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh, "silu": nn.SiLU}


def search(path, held_out, space, trials, epochs, batch_size, seed):
    """The lowest held-out RMSE."""
    table = torch.from_numpy(np.loadtxt(path, delimiter=",", skiprows=1))
    is_held = torch.isin(torch.arange(len(table)), torch.tensor(held_out))
    scale = table[~is_held].std(dim=0, correction=0)
    table = ((table - table[~is_held].mean(dim=0)) / scale).float()
    x, y = table[~is_held, :-1], table[~is_held, -1:]

    def objective(trial):
        lr = trial.suggest_float("lr", *space["lr"], log=True)
        decay = trial.suggest_float("weight_decay", *space["weight_decay"], log=True)
        width = trial.suggest_categorical("width", space["width"])
        activation = ACTIVATIONS[trial.suggest_categorical("activation", space["activation"])]
        torch.manual_seed(seed)
        network = nn.Sequential(
            nn.Linear(x.shape[1], width),
            activation(),
            nn.Linear(width, width),
            activation(),
            nn.Linear(width, 1),
        )
        optimizer = torch.optim.AdamW(network.parameters(), lr, (0.9, 0.999), weight_decay=decay)
        for _ in range(epochs):
            for rows in torch.randperm(len(x)).tensor_split(math.ceil(len(x) / batch_size)):
                optimizer.zero_grad()
                nn.functional.mse_loss(network(x[rows]), y[rows]).backward()
                optimizer.step()
        with torch.no_grad():
            return nn.functional.mse_loss(network(table[is_held, :-1]), table[is_held, -1:]).item()

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
    study.optimize(objective, n_trials=trials)
    return math.sqrt(study.best_value) * float(scale[-1])


if __name__ == "__main__":
    print(json.dumps(search(**json.loads(sys.argv[1]))))
