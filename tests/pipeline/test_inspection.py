"""A linear model's coefficients, in the user's units."""

import re

import numpy as np
import pandas as pd
import pytest

import nnfit
from nnfit.cli import run


def printed(folder, capfd):
    assert run(["inspect", f"run={folder}"]) == 0
    rows = re.findall(r"^(bias|weight of \S+) +(\S+)$", capfd.readouterr().out, re.MULTILINE)
    return {name.removeprefix("weight of "): float(value) for name, value in rows}


def test_the_thermometers_line_is_per_reading_and_a_network_has_none(train, capfd):
    line = train(
        "model=linear", "optimizer=lbfgs", "trainer.max_epochs=3", "validation=none"
    ).folder
    assert printed(line, capfd) == pytest.approx({"bias": -17.305, "reading": 0.53677}, rel=1e-4)
    assert printed(train("trainer.max_epochs=1", "validation=none").folder, capfd) == {}


@pytest.mark.parametrize("target", ["load", "grade"])
def test_a_tables_coefficients_give_the_models_predictions(train, capfd, target):
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"year": random.normal(2020, 3, 80), "site": random.choice([*"abc"], 80)})
    load = 4 * (rows.year - 2020) + 7 * (rows.site == "c") + random.normal(0, 9, 80)
    rows.assign(**{target: load if target == "load" else np.where(load > 0, "up", "down")}).to_csv(
        "rows.csv", index=False
    )
    settings = "data=table data.path=rows.csv model=linear validation=none trainer.max_epochs=10"
    folder = train(*settings.split(), f"data.target={target}").folder
    terms, predicted = printed(folder, capfd), nnfit.load(folder).predict(rows)
    line = terms["bias"] + terms["year"] * rows.year
    line += [terms.get(f"site={site}", 0) for site in rows.site]
    if target == "load":
        assert line.tolist() == pytest.approx(predicted["prediction"].tolist(), abs=0.01)
    else:
        up = predicted.filter(like="up").iloc[:, 0]
        assert line.tolist() == pytest.approx(np.log(up / (1 - up)).tolist(), abs=0.01)
