"""The stock script on all eleven readings, with no validation, logger, checkpoints or bar."""

import sys

import lightning as L
import torch
from stock_lightning import CELSIUS, READINGS, Thermometer
from torch.utils.data import DataLoader, TensorDataset

if __name__ == "__main__":
    L.seed_everything(0)
    x, y = 0.1 * torch.tensor(READINGS)[:, None], torch.tensor(CELSIUS)[:, None]
    off = ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"]
    trainer = L.Trainer(max_epochs=int(sys.argv[1]), **dict.fromkeys(off, False))
    trainer.fit(Thermometer(0.01), DataLoader(TensorDataset(x, y), 11))
