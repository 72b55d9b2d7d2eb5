"""Images, text and ratings on defaults: accuracy, time, throughput and memory.

Accuracy is on test rows that training never sees, and seconds are those of the whole process.
Throughput is timed in this process, from the first step to the last, with validation on both sides
and nnfit's hooks on.
"""

import argparse
import logging
import random
import shutil
import tarfile
import tempfile
import time
import warnings
from functools import cached_property
from pathlib import Path
from statistics import mean

import pandas as pd

from harness import DATA, peer, print_table, train

NEU = DATA / "images" / "neu_surface_defects"
THROUGHPUT_EPOCHS = {"neu": 12}  # the stock script would take minutes over all of them


class Benchmark:
    def __init__(self, scratch, options):
        self.scratch, self.options = scratch, options
        self.shortened = [f"trainer.max_epochs={options.epochs}"] if options.epochs else []

    @cached_property
    def neu(self):
        """A fifth of each class is held out."""
        folder = self.scratch / "neu"
        for kind in sorted(path for path in NEU.iterdir() if path.is_dir()):
            images = sorted(kind.iterdir())
            random.Random(0).shuffle(images)
            for number, image in enumerate(images):
                place = folder / ("train" if number % 5 else "test") / kind.name
                place.mkdir(parents=True, exist_ok=True)
                shutil.copy(image, place)
        return source("images", folder / "train", folder / "test")

    @cached_property
    def cifar(self):
        with tarfile.open(DATA / "images" / "cifar10_subset.tar.gz") as archive:
            archive.extractall(self.scratch, filter="data")
        return source("images", *(self.scratch / "cifar10_subset" / p for p in ("train", "test")))

    @cached_property
    def trec(self):
        paths = (DATA / "text" / f"trec_{part}.csv" for part in ("train", "test"))
        return [*source("text", *paths), "data.target=label"]

    @cached_property
    def movielens(self):
        ratings = pd.read_csv(DATA / "ratings" / "ml-latest-small" / "ratings.csv")
        test = ratings.sample(frac=0.1, random_state=0)
        test.to_csv(self.scratch / "test.csv", index=False)
        ratings.drop(test.index).to_csv(self.scratch / "train.csv", index=False)
        return source("ratings", self.scratch / "train.csv", self.scratch / "test.csv")

    def scores(self, data, model, key="accuracy"):
        """A row: the model, its seeds, their mean test score, the baseline's, the longest run."""
        seeds = self.options.seeds if model == "auto" else self.options.other_seeds
        runs = [train(*data, f"model={model}", f"seed={n}", *self.shortened) for n in range(seeds)]
        score = mean(metrics["test"][key] for _, metrics in runs)
        baseline = runs[0][1]["baseline"]["test"][key]
        name = "default" if model == "auto" else model
        return [name, seeds, score, baseline, max(timing.seconds for timing, _ in runs)]

    def accuracy(self, title, data, others):
        rows = [self.scores(data, model) for model in ("auto", *others)]
        print_table([title, "Seeds", "Accuracy", "Baseline", "Seconds"], rows)

    def ratings(self):
        ours = self.scores(self.movielens, "auto", "rmse")
        split = {part: str(self.scratch / f"{part}.csv") for part in ("train", "test")}
        svd = peer("tables", "surprise_svd.py", **split, seeds=self.options.seeds)
        header = ["MovieLens", "Seeds", "RMSE", "Baseline", "Seconds", "SVD", "Below SVD"]
        print_table(header, [[*ours, svd, f"{1 - ours[2] / svd:.2%}"]])

    def throughput(self):
        rows = []
        for name in ("neu", "trec", "movielens"):
            epochs = self.options.epochs or THROUGHPUT_EPOCHS.get(name, "null")
            overrides = [*getattr(self, name), "model.replicas=1", f"trainer.max_epochs={epochs}"]
            rows.append([name, *beside_stock(overrides)])
        header = ["Data", "Steps", "Stock ms", "nnfit ms", "Speed-up", "Stock score", "nnfit score"]
        print_table(header, rows)

    def memory(self):
        folder, images = self.scratch / "large", list(NEU.glob("*/*.jpg"))
        for image in images:
            (folder / image.parent.name).mkdir(parents=True, exist_ok=True)
            for copy in range(self.options.copies):
                shutil.copy(image, folder / image.parent.name / f"{copy}_{image.name}")
        timing, _ = train("data=images", f"data.path={folder}", "trainer.max_epochs=1")
        row = [len(images) * self.options.copies, timing.megabytes, timing.seconds]
        print_table(["Images", "Peak MB", "Seconds, one epoch"], [row])


def source(kind, path, test_path):
    return [f"data={kind}", f"data.path={path}", f"data.test_path={test_path}"]


def beside_stock(overrides):
    """Both sides train on the same rows and are scored on the same validation rows."""
    # Imported late, so that the processes timed above are not forked from a large one.
    from nnfit.config.composing import compose
    from nnfit.engines.logbook import Logbook
    from nnfit.engines.session import Session
    from nnfit.engines.standard import fit_standard
    from nnfit.objectives.scores import score
    from nnfit.pipeline.plan import Planner
    from peers import stock_modalities

    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    plan = Planner().plan(compose(overrides)[0].config)
    (job,) = plan.ensembles
    stock, stock_score = stock_modalities.fit(job, plan.config.data.path)
    book, start = Logbook(job), time.perf_counter()
    fit_standard(book, Session())
    ours = time.perf_counter() - start
    answers = plan.problem.dataset.rows.targets[job.split.held_out]
    scores = score(book.held_out_predictions(), answers, job.spec)
    per_step = (1000 * seconds / job.steps for seconds in (stock, ours))
    return (
        job.steps,
        *per_step,
        stock / ours,
        stock_score,
        scores.get("accuracy", scores.get("rmse")),
    )


IMAGE_MODELS = ("cnn", "resnet", "inception", "linear")
PARTS = {
    "neu": lambda on: on.accuracy("NEU", on.neu, IMAGE_MODELS),
    "cifar": lambda on: on.accuracy("CIFAR-10 subset", on.cifar, IMAGE_MODELS),
    "text": lambda on: on.accuracy("TREC-6", on.trec, ("rnn", "lstm", "gru")),
    "ratings": Benchmark.ratings,
    "memory": Benchmark.memory,
    "throughput": Benchmark.throughput,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--seeds", type=int, default=3, help="for the default models")
    parser.add_argument("--other-seeds", type=int, default=3, help="for the other models")
    parser.add_argument("--epochs", type=int, help="a few, for a quick check")
    parser.add_argument("--copies", type=int, default=10, help="of NEU, for the memory part")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        benchmark = Benchmark(Path(scratch), options)
        for name in (name for name in PARTS if name in options.only):
            PARTS[name](benchmark)


if __name__ == "__main__":
    main()
