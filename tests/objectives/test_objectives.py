import pytest
import torch
from torch.func import grad, jacrev
from torch.nn import functional as F
from torch.testing import assert_close

from nnfit.evaluation.blending import Jury, blend, select
from nnfit.objectives.losses import Objective
from nnfit.objectives.scores import score
from nnfit.recipe import Loss
from nnfit.spec import Spec, Tabular, Target

VALUE = Spec(Tabular(1), (Target("y"),))
BINARY = Spec(Tabular(1), (Target("y", ("no", "yes")),))


def jury(targets):
    return Jury(targets, VALUE, torch.arange(len(targets)) % 5, torch.ones(len(targets)))


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    ("name", "reference"), [("mse", F.mse_loss), ("mae", F.l1_loss), ("huber", F.huber_loss)]
)
def test_losses_of_a_quantity_match_torch(name, reference):
    outputs, targets = 3 * torch.randn(2, 50, 1)
    assert_close(Objective(Loss(name), VALUE)(outputs, targets).mean(), reference(outputs, targets))


def test_focal_loss_gives_alpha_to_positives_and_the_rest_to_negatives():
    logits, labels = torch.randn(50, 2), torch.randint(2, (50,)).float()
    bce = F.binary_cross_entropy_with_logits(logits[:, 1] - logits[:, 0], labels, reduction="none")
    focal = torch.where(labels == 1, 0.25, 0.75) * (1 - (-bce).exp()) ** 2 * bce
    assert_close(Objective(Loss("bce"), BINARY)(logits, labels[:, None]), bce)
    assert_close(Objective(Loss("focal"), BINARY)(logits, labels[:, None]), focal)


def test_residuals_give_the_gradient_and_curvature_of_the_energy():
    objective = Objective(Loss(), Spec(Tabular(1), (Target("y"), Target("c", tuple("abc")))))
    outputs, targets = torch.randn(4).double(), torch.tensor([0.3, 2.0]).double()
    jacobian = jacrev(objective.residuals)(outputs, targets)
    residuals = objective.residuals(outputs, targets)
    assert_close(jacobian.T @ residuals, grad(objective.energy)(outputs, targets))
    assert_close(jacobian.T @ jacobian, jacrev(grad(objective.energy))(outputs, targets))


def test_scores_of_classes():
    probabilities = torch.tensor([[0.9, 0.1], [0.8, 0.2], [0.3, 0.7], [0.6, 0.4]])
    scores = score(probabilities, torch.tensor([[0.0], [0], [0], [1]]), BINARY)
    assert (scores["accuracy"], scores["balanced_accuracy"]) == pytest.approx((1 / 2, 1 / 3))


def test_choosing_among_equally_useless_candidates_is_not_flattered():
    naive, honest = [], []
    for _ in range(30):
        targets, candidates = torch.randn(40, 1).double(), torch.randn(100, 40, 1).double()
        best, predictions = select(candidates.__getitem__, 100, jury(targets))
        naive.append(F.mse_loss(candidates[best], targets))
        honest.append(F.mse_loss(predictions, targets))
    assert torch.stack(naive).mean() < 1.5
    assert torch.stack(honest).mean().item() == pytest.approx(2, abs=0.2)


def test_a_blend_averages_independent_errors_and_drops_a_bad_part():
    targets = torch.randn(4000, 1).double()
    options = [
        targets + torch.randn_like(targets),
        targets + torch.randn_like(targets),
        targets + 9,
    ]
    assert blend(options, jury(targets))[0] == [0.5, 0.5, 0]
