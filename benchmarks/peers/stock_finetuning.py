"""Fine-tuning nnfit's default backbones as a plain Lightning script does: every layer, by AdamW
with a warm-up, from an ordinary DataLoader. It holds out no rows, and logs and saves nothing."""

import json
import sys

import lightning as L
import pandas as pd
import torch
from torch.utils.data import DataLoader

TEXT, IMAGES = "sentence-transformers/all-MiniLM-L6-v2", "vit_small_patch14_dinov2.lvd142m"


class Classifier(L.LightningModule):
    def __init__(self, network, groups):
        super().__init__()
        self.network, self.groups = network.train(), groups

    def forward(self, x):
        return self.network(**x).logits if isinstance(x, dict) else self.network(x)

    def training_step(self, batch, _):
        return torch.nn.functional.cross_entropy(self(batch[0]), batch[1])

    def predict_step(self, batch, _):
        return self(batch[0]).argmax(dim=1) == batch[1]

    def configure_optimizers(self):
        optimizer, steps = torch.optim.AdamW(self.groups), self.trainer.estimated_stepping_batches
        rates = [group["lr"] for group in self.groups]
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, rates, steps, pct_start=0.1)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]


def for_text(*paths):
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    frames, tokenizer = [*map(pd.read_csv, paths)], AutoTokenizer.from_pretrained(TEXT)
    classes = sorted({*frames[0].label, *frames[1].label})
    network = AutoModelForSequenceClassification.from_pretrained(TEXT, num_labels=len(classes))

    def collate(rows):
        texts, labels = zip(*rows, strict=True)
        ids = tokenizer([*texts], padding=True, truncation=True, return_tensors="pt")
        return dict(ids), torch.tensor([*map(classes.index, labels)])

    sets = [[*zip(frame.text, frame.label, strict=True)] for frame in frames]
    return network, [{"params": network.parameters(), "lr": 1e-4}], sets, collate


def for_images(*paths):
    import timm
    from torchvision.datasets import ImageFolder

    prepare = timm.data.create_transform(224, interpolation="bicubic", crop_pct=1.0)
    sets = [ImageFolder(path, prepare) for path in paths]
    network = timm.create_model(IMAGES, True, img_size=224, num_classes=len(sets[0].classes))
    body = [weight for name, weight in network.named_parameters() if not name.startswith("head")]
    groups = [{"params": body, "lr": 1e-5}, {"params": network.head.parameters(), "lr": 1e-3}]
    return network, groups, sets, None


def main(data, epochs, seed):
    L.seed_everything(seed)
    network, groups, (train, test), collate = (for_text if data[0] == "text" else for_images)(
        *data[1:]
    )
    size, module = 32 if len(train) > 1_000 else 16, Classifier(network, groups)
    trainer = L.Trainer(max_epochs=epochs, barebones=True)
    trainer.fit(module, DataLoader(train, size, shuffle=True, collate_fn=collate))
    right = torch.cat(trainer.predict(module, DataLoader(test, size, collate_fn=collate)))
    print(right.float().mean().item())


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
