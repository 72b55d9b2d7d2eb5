"""The thermometer MLP as a stock Hydra and Lightning script, with a validation loop."""

import argparse

import hydra
import lightning as L
import torch
from hydra.core.config_store import ConfigStore
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from nnfit.data.thermometer import CELSIUS, READINGS

ConfigStore.instance().store("config", {"lr": 0.01, "seed": 0})


class Thermometer(L.LightningModule):
    def __init__(self, lr):
        super().__init__()
        self.lr = lr
        self.network = nn.Sequential(nn.Linear(1, 13), nn.Tanh(), nn.Linear(13, 1))

    def training_step(self, batch, _):
        return self._loss("train_loss", *batch)

    def validation_step(self, batch, _):
        self._loss("val_loss", *batch)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), self.lr)

    def _loss(self, name, x, y):
        loss = nn.functional.mse_loss(self.network(x), y)
        self.log(name, loss)
        return loss


@hydra.main(None, "config", version_base="1.3")
def main(config):
    L.seed_everything(config.seed)
    x, y = 0.1 * torch.tensor(READINGS)[:, None], torch.tensor(CELSIUS)[:, None]
    train, val = (DataLoader(TensorDataset(x[at], y[at]), 11) for at in (slice(9), slice(9, 11)))
    L.Trainer(max_epochs=5000).fit(Thermometer(config.lr), train, val)


if __name__ == "__main__":
    argparse.ArgumentParser._check_help = lambda *_: None  # which Hydra 1.3 fails on Python 3.14
    main()
