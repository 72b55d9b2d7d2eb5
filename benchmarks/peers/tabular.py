"""RealMLP_TD and gradient boosting, with their defaults, on given splits of a table."""

import json
import logging
import sys
import time
import warnings

import numpy as np
import pandas as pd
from pytabkit import RealMLP_TD_Regressor
from sklearn.ensemble import HistGradientBoostingRegressor

warnings.simplefilter("ignore")
logging.disable(logging.WARNING)

MODELS = {
    "RealMLP_TD": lambda: RealMLP_TD_Regressor(device="cpu", random_state=0),
    "Boosting": lambda: HistGradientBoostingRegressor(random_state=0),
}


def scores(path, splits):
    """For each model, its mean RMSE and mean seconds over the splits."""
    frame, results = pd.read_csv(path), {}
    x, y = frame.iloc[:, :-1].to_numpy(float), frame.iloc[:, -1].to_numpy(float)
    for name, make in MODELS.items():
        make().fit(x[:20], y[:20])  # lazy imports stay off the clock
        each = []
        for test in splits:
            start = time.perf_counter()
            model = make().fit(np.delete(x, test, axis=0), np.delete(y, test))
            rmse = np.sqrt(np.mean((model.predict(x[test]) - y[test]) ** 2))
            each.append((rmse, time.perf_counter() - start))
        results[name] = np.mean(each, axis=0).tolist()
    return results


if __name__ == "__main__":
    print("\n" + json.dumps(scores(**json.loads(sys.argv[1]))))
