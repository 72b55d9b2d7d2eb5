"""`model=pretrained` on defaults: accuracy and time, beside a plain Lightning script.

Seconds are for the whole process, with the backbone downloaded and no feature cached, and include
scoring the test rows. A draw is a seed and, for a small set, a sample of the training rows. The
first draw is the one that is timed.
"""

import argparse
import json
import random
import shutil
import tarfile
import tempfile
from pathlib import Path
from statistics import mean

import pandas as pd

from harness import DATA, PEERS, ROOT, print_table, timed

PYTHON = ROOT / ".peers" / "pretrained" / "bin" / "python"
NNFIT = [PYTHON, "-c", "from nnfit.cli import main; main()"]
NEU = DATA / "images" / "neu_surface_defects"
TREC = {part: DATA / "text" / f"trec_{part}.csv" for part in ("train", "test")}
# The plain script's epochs.
EPOCHS = {"cifar": None, "cifar_20": 5, "neu_5": 15, "trec": 4, "trec_200": 12}
AGREEMENT = """
import sys, nnfit, onnxruntime, pathlib, torch
run = nnfit.load(sys.argv[1])
encoder = run.model.encoder
frame = next(encoder.read(pathlib.Path(sys.argv[2])))[:100]
x = encoder.preparation(encoder.originals(frame))[torch.arange(len(frame))]
[exported] = onnxruntime.InferenceSession(sys.argv[3]).run(None, {"input": x.numpy()})
print(abs(exported - run.predict(frame).filter(regex="^p_").to_numpy()).max())
"""


class Benchmark:
    """A method named after a set gives a draw's source, training path and test path."""

    def __init__(self, scratch, options):
        self.scratch, self.options = scratch, options
        with tarfile.open(DATA / "images" / "cifar10_subset.tar.gz") as archive:
            archive.extractall(scratch, filter="data")

    def cifar(self, draw):
        return "images", *(self.scratch / "cifar10_subset" / part for part in ("train", "test"))

    def cifar_20(self, draw):
        _, whole, test = self.cifar(draw)
        return "images", self.few_shot(whole, 20, draw) / "train", test

    def neu_5(self, draw):
        folder = self.few_shot(NEU, 5, draw)
        return "images", folder / "train", folder / "rest"

    def trec(self, draw):
        return "text", TREC["train"], TREC["test"]

    def trec_200(self, draw):
        path = self.scratch / f"trec{draw}.csv"
        pd.read_csv(TREC["train"]).sample(200, random_state=draw).to_csv(path, index=False)
        return "text", path, TREC["test"]

    def few_shot(self, whole, count, draw):
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        for kind in sorted(whole.iterdir()):
            images = random.Random(draw).sample(found := sorted(kind.iterdir()), len(found))
            for number, image in enumerate(images):
                place = folder / ("train" if number < count else "rest") / kind.name
                place.mkdir(parents=True, exist_ok=True)
                (place / image.name).symlink_to(image)
        return folder

    def train(self, cache, source, path, test, *more):
        """Runs with the same `cache` share their features."""
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        data = [f"data={source}", f"data.path={path}", f"data.test_path={test or 'null'}"]
        data += ["data.target=label"] * (source == "text")
        place = f"hydra.{'sweep' if '-m' in more else 'run'}.dir={folder}"
        models = Path.home() / ".cache" / "huggingface"
        env = {"XDG_CACHE_HOME": str(self.scratch / cache), "HF_HOME": str(models)}
        return timed([*NNFIT, "train", *more, *data, "model=pretrained", place], env=env), folder

    def accuracy(self, name):
        draws = [getattr(self, name)(draw) for draw in range(self.options.draws)]
        runs = [self.train(name, *data, f"seed={seed}") for seed, data in enumerate(draws)]
        scores = [json.loads((f / "metrics.json").read_text())["test"]["accuracy"] for _, f in runs]
        (first, folder), onnx = runs[0], self.scratch / f"{name}.onnx"
        timed([*NNFIT, "export", f"run={folder}", f"output={onnx}"])
        gap = timed([PYTHON, "-c", AGREEMENT, folder, draws[0][2], onnx]).output.split()[-1]
        listed = " ".join(f"{score:.1%}" for score in scores)
        row = [name, f"{mean(scores):.1%}", listed, first.seconds, first.megabytes, float(gap)]
        # The whole of CIFAR would take the plain script an hour a draw.
        if name == "cifar" or not (count := self.options.peer_draws):
            return [*row, "", ""]
        plain = [plain_script(data, EPOCHS[name], seed) for seed, data in enumerate(draws[:count])]
        return [*row, f"{mean(float(p.output.split()[-1]) for p in plain):.1%}", plain[0].seconds]

    def sweep(self):
        """On features that an earlier command has computed."""
        if "cifar" not in self.options.only:
            self.train("cifar", *self.cifar(0))
        grid = ["optimizer.lr=0.0003,0.001,0.003,0.01", "optimizer.weight_decay=0,0.1,1,3"]
        rows = []
        for name in ("cifar_20", "cifar"):
            timing, _ = self.train("cifar", *getattr(self, name)(0), "-m", *grid, "seed=range(4)")
            rows.append([name, timing.seconds, timing.megabytes])
        print_table(["64 heads", "Seconds", "Peak MB"], rows)

    def memory(self):
        """NEU ten times over. A different tail makes each file new to the cache."""
        for copy in range(10):
            for image in NEU.rglob("*.jpg"):
                path = self.scratch / "many" / image.parent.name / f"{copy}-{image.name}"
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(image.read_bytes() + bytes(copy))
        timing, _ = self.train("many", "images", self.scratch / "many", None, *self.options.set)
        print_table(["Images", "Seconds", "Peak MB"], [["12,000", *timing[:2]]])
        shutil.rmtree(self.scratch / "many")


def plain_script(data, epochs, seed):
    settings = json.dumps({"data": [*map(str, data)], "epochs": epochs, "seed": seed})
    return timed([PYTHON, PEERS / "stock_finetuning.py", settings])


def main():
    parts = [*EPOCHS, "sweep", "memory"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--draws", type=int, default=3)
    parser.add_argument("--peer-draws", type=int, default=3)
    parser.add_argument("--set", nargs="+", default=[], help="more overrides, for memory")
    options = parser.parse_args()
    header = ["Set", "Accuracy", "Draws", "Seconds", "Peak MB", "ONNX gap", "Plain", "Its seconds"]
    with tempfile.TemporaryDirectory() as scratch:
        benchmark = Benchmark(Path(scratch), options)
        for part in options.only:
            if part in EPOCHS:
                print_table(header, [benchmark.accuracy(part)])
            else:
                getattr(benchmark, part)()


if __name__ == "__main__":
    main()
