"""CatBoost, RealMLP_TD and scikit-learn's boosting, with their defaults, on given tables."""

import json
import logging
import sys
import time
import warnings

import numpy as np
import pandas as pd

warnings.simplefilter("ignore")
logging.disable(logging.WARNING)

LONGEST = 60  # seconds of CatBoost's cross-validation on one table, after which it is cut short


def uci(path, splits):
    """For each model, its mean RMSE and mean seconds over the splits."""
    from pytabkit import RealMLP_TD_Regressor
    from sklearn.ensemble import HistGradientBoostingRegressor

    models = {
        "RealMLP_TD": lambda: RealMLP_TD_Regressor(device="cpu", random_state=0),
        "Boosting": lambda: HistGradientBoostingRegressor(random_state=0),
    }
    frame, results = pd.read_csv(path), {}
    x, y = frame.iloc[:, :-1].to_numpy(float), frame.iloc[:, -1].to_numpy(float)
    for name, make in models.items():
        make().fit(x[:20], y[:20])  # lazy imports stay off the clock
        each = []
        for test in splits:
            start = time.perf_counter()
            model = make().fit(np.delete(x, test, axis=0), np.delete(y, test))
            rmse = np.sqrt(np.mean((model.predict(x[test]) - y[test]) ** 2))
            each.append((rmse, time.perf_counter() - start))
        results[name] = np.mean(each, axis=0).tolist()
    return results


def catboost(folder, target, classifies, held_out):
    """The test error, and the seconds for folds of the sizes in `held_out` and a final fit."""
    from catboost import CatBoostClassifier, CatBoostRegressor

    (x, y), test, labels = _read(folder, target)
    kind = CatBoostClassifier if classifies else CatBoostRegressor
    settings = {"cat_features": labels, "verbose": False, "allow_writing_files": False}
    *folds, _ = np.split(np.random.default_rng(0).permutation(len(x)), np.cumsum(held_out))
    start = time.perf_counter()
    model = kind(**settings).fit(x, y)
    while folds and time.perf_counter() - start < LONGEST:
        rows = folds.pop()
        kind(**settings).fit(x.drop(rows), y.drop(rows)).predict(x.loc[rows])
    seconds = time.perf_counter() - start
    return {"error": _error(model, *test, classifies), "seconds": seconds, "cut": bool(folds)}


def realmlp(folder, target, classifies):
    """The test error and seconds of one fit. It takes no gaps, so they are filled by the median."""
    from pytabkit import RealMLP_TD_Classifier, RealMLP_TD_Regressor

    (x, y), (new, actual), labels = _read(folder, target)
    medians = x.median(numeric_only=True)
    x, new = x.fillna(medians), new.fillna(medians)
    settings = {"device": "cpu", "random_state": 0}
    if classifies:  # as its authors advise for log loss
        model = RealMLP_TD_Classifier(val_metric_name="cross_entropy", use_ls=False, **settings)
    else:
        model = RealMLP_TD_Regressor(**settings)
    start = time.perf_counter()
    model.fit(x, y, cat_col_names=labels)
    seconds = time.perf_counter() - start
    return {"error": _error(model, new, actual, classifies), "seconds": seconds}


def _read(folder, target):
    """Training and test rows, each as (inputs, target), and the inputs that hold labels."""
    frames = [pd.read_csv(f"{folder}/{name}.csv.gz") for name in ("train", "test")]
    labels = list(frames[0].drop(columns=target).select_dtypes(exclude="number"))
    for frame in frames:
        frame[labels] = frame[labels].astype(object).fillna("missing").map(str).astype(object)
    return *((frame.drop(columns=target), frame[target]) for frame in frames), labels


def _error(model, x, y, classifies):
    if not classifies:
        return float(np.sqrt(np.mean((model.predict(x) - y) ** 2)))
    is_right = np.asarray(model.classes_) == y.to_numpy()[:, None]
    return float(-np.log((model.predict_proba(x) * is_right).sum(axis=1).clip(1e-15)).mean())


if __name__ == "__main__":
    arguments = json.loads(sys.argv[1])
    peer = {"uci": uci, "catboost": catboost, "realmlp": realmlp}[arguments.pop("peer")]
    print("\n" + json.dumps(peer(**arguments)))
