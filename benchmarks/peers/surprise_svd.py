"""Surprise's SVD, with its defaults, on a given split of user, item and rating columns."""

import json
import sys

import pandas as pd
from surprise import SVD, Dataset, Reader, accuracy


def rmse(train, test, seeds):
    train, test = (pd.read_csv(path).iloc[:, :3] for path in (train, test))
    scale = train.iloc[:, 2].min(), train.iloc[:, 2].max()
    rows = Dataset.load_from_df(train, Reader(rating_scale=scale)).build_full_trainset()
    held_out = list(test.itertuples(index=False))
    fits = (SVD(random_state=seed).fit(rows) for seed in range(seeds))
    return sum(accuracy.rmse(fit.test(held_out), verbose=False) for fit in fits) / seeds


if __name__ == "__main__":
    print("\n" + json.dumps(rmse(**json.loads(sys.argv[1]))))
