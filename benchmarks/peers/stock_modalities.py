"""Images, text and ratings as a stock Lightning script trains them, from an ordinary DataLoader.

The rows, layers, optimizer, schedule and batch size are those of one of nnfit's jobs. Each epoch
ends with a validation pass. The progress bar, logger and checkpoints are off, which helps it.
"""

import random
import time
from pathlib import Path

import lightning as L
import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageOps
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset

from nnfit.data.images.pixels import find_images
from nnfit.spec import Images, Tokens


class ImageFolder(Dataset):
    """Opens, resizes, shifts and mirrors a file for each row, as torchvision's transforms would."""

    def __init__(self, paths, labels, inputs, scaler, augment):
        self.paths, self.labels, self.augment = paths, labels, augment
        self.side, self.mode = inputs.width, "L" if inputs.channels == 1 else "RGB"
        self.mean, self.std = scaler.mean[:, None, None], scaler.std[:, None, None]

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, row):
        image = Image.open(self.paths[row]).convert(self.mode)
        image = image.resize((self.side, self.side), Image.Resampling.BILINEAR)
        if self.augment and random.random() < 0.5:
            image = ImageOps.mirror(image)
        x = torch.from_numpy(np.atleast_3d(np.array(image))).permute(2, 0, 1).float()
        if self.augment:
            shift = self.side // 8
            top, left = (random.randint(0, 2 * shift) for _ in range(2))
            x = F.pad(x, [shift] * 4, "reflect")[:, top : top + self.side, left : left + self.side]
        return (x - self.mean) / self.std, self.labels[row]


class TextCNN(nn.Module):
    def __init__(self, spec, design):
        super().__init__()
        self.embedding = nn.Embedding(spec.inputs.vocabulary, design.embedding)
        nn.init.normal_(self.embedding.weight, std=0.1)
        self.conv = nn.Conv1d(design.embedding, design.width, 3, padding=1)
        self.dropout, self.fc = (
            nn.Dropout(design.dropout),
            nn.Linear(design.width, spec.out_features),
        )

    def forward(self, tokens):
        present = (tokens != 0)[:, None]
        x = self.conv(self.dropout(self.embedding(tokens)).mT * present).relu()
        return self.fc(self.dropout((x * present).max(dim=2).values))


class Recommender(nn.Module):
    def __init__(self, spec, design):
        super().__init__()
        counts, size = (spec.inputs.users, spec.inputs.items), design.embedding
        self.user, self.item = (nn.Embedding(count, size) for count in counts)
        self.user_bias, self.item_bias = (nn.Embedding(count, 1) for count in counts)
        for table in self.children():
            nn.init.normal_(table.weight, std=0.01)
        self.bias = nn.Parameter(torch.zeros(1))
        self.mlp = nn.Sequential(
            nn.Linear(2 * size, design.width),
            nn.ReLU(),
            nn.Dropout(design.dropout),
            nn.Linear(design.width, 1),
        )

    def forward(self, pairs):
        users, items = pairs.T
        user, item = self.user(users), self.item(items)
        biases = self.bias + self.user_bias(users) + self.item_bias(items)
        return biases + (user * item).sum(1, keepdim=True) + self.mlp(torch.cat([user, item], 1))


class Stock(L.LightningModule):
    def __init__(self, network, ensemble):
        super().__init__()
        self.network, self.ensemble = network, ensemble

    def training_step(self, batch, _):
        outputs, y = self.network(batch[0]), batch[1]
        loss = (
            F.mse_loss(outputs[:, 0], y) if y.is_floating_point() else F.cross_entropy(outputs, y)
        )
        self.log("train_loss", loss)
        return loss

    def validation_step(self, batch, _):
        outputs, y = self.network(batch[0]), batch[1]
        right = (outputs.argmax(dim=1) == y).float().mean()
        self.log("score", F.mse_loss(outputs[:, 0], y) if y.is_floating_point() else right)

    def configure_optimizers(self):
        recipe, steps, schedules = (
            self.ensemble.recipe,
            self.ensemble.steps,
            torch.optim.lr_scheduler,
        )
        kind = torch.optim.Adam if recipe.optimizer.name == "adam" else torch.optim.AdamW
        lr, decay = recipe.optimizer.lr, recipe.optimizer.weight_decay
        optimizer = kind(self.parameters(), lr, weight_decay=decay)
        if recipe.schedule == "cosine":
            schedule = schedules.CosineAnnealingLR(optimizer, steps)
        else:
            schedule = schedules.OneCycleLR(optimizer, lr, steps, cycle_momentum=False)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]


def padded(rows):
    texts, labels = zip(*rows, strict=True)
    return nn.utils.rnn.pad_sequence(texts, batch_first=True), torch.stack(labels)


def loader(ensemble, path, rows, training):
    fold, inputs, collate = ensemble.split.kept, ensemble.spec.inputs, None
    y = fold.targets(rows, torch.float32)[:, 0]
    if isinstance(inputs, Images):
        files = find_images(Path(path))
        dataset = ImageFolder([files[row] for row in rows], y.long(), inputs, fold.scaler, training)
    elif isinstance(inputs, Tokens):
        texts = [tokens[tokens != 0] for tokens in fold.inputs(rows, torch.float32)]
        dataset, collate = list(zip(texts, y.long(), strict=True)), padded
    else:
        dataset = TensorDataset(fold.inputs(rows, torch.float32), y)
    return DataLoader(dataset, ensemble.batch_size, shuffle=training, collate_fn=collate)


def fit(ensemble, path):
    """Seconds in `Trainer.fit`, and the held-out accuracy or RMSE."""
    L.seed_everything(ensemble.seed, verbose=False)
    fold, inputs = ensemble.split.kept, ensemble.spec.inputs
    if isinstance(inputs, Images):
        network = ensemble.network(ensemble.seed)  # an nn.Sequential of PyTorch's own layers
    else:
        kind = TextCNN if isinstance(inputs, Tokens) else Recommender
        network = kind(ensemble.spec, ensemble.recipe.architecture)
    assert sum(weight.numel() for weight in network.parameters()) == ensemble.size.parameters
    loaders = loader(ensemble, path, fold.train, True), loader(ensemble, path, fold.val, False)
    trainer = L.Trainer(
        accelerator="cpu",
        max_epochs=ensemble.recipe.max_epochs,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    start = time.perf_counter()
    trainer.fit(Stock(network, ensemble), *loaders)
    seconds, score = time.perf_counter() - start, float(trainer.callback_metrics["score"])
    if ensemble.spec.targets[0].classes:
        return seconds, score
    return seconds, score**0.5 * float(fold.target_scaling[1])
