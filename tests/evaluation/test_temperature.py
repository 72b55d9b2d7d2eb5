import numpy as np
import pandas as pd
import pytest
import torch

import nnfit
from nnfit.evaluation.temperature import fit_temperature


def texts(rows):
    random = np.random.default_rng(0)
    words = [" ".join(f"w{n}" for n in row) for row in random.integers(200, size=(rows, 6))]
    return pd.DataFrame({"text": words, "y": random.choice(["a", "b"], rows)})


@pytest.mark.parametrize("sureness", [1, 4])
def test_the_temperature_undoes_too_much_sureness_and_nothing_else(problem, sureness):
    split = problem(texts(900), "validation=kfold", data="text").split
    sides = 2 * split.kept.dataset.rows.targets[split.held_out] - 1
    # Twice a unit normal around -1 or 1 is exactly its own log odds.
    logits = 2 * (sides + torch.randn(900, 1, generator=torch.Generator().manual_seed(0)))
    given = torch.cat([torch.zeros_like(logits), sureness * logits], dim=1).softmax(dim=1)
    assert fit_temperature(given, split)[0] == pytest.approx(sureness, rel=0.2)


def test_a_model_that_learned_noise_by_heart_is_stored_unsure(train):
    (rows := texts(500))[:400].to_csv("t.csv", index=False)
    trained = train("data=text", "data.path=t.csv", "model.replicas=1", "model.width=16")
    assert trained.metrics["val"]["log_loss"] < 0.75
    assert nnfit.load(trained.folder).predict(rows[400:]).p_a.between(0.15, 0.85).all()
