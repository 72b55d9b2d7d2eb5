"""`nnfit.Regressor` and `nnfit.Classifier`: nnfit behind scikit-learn's estimator interface.

scikit-learn is optional. Where it is installed they inherit from its `BaseEstimator`; checking the
input and scoring are done here either way, so that they behave the same with and without it.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import msgspec
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from pandas import DataFrame

from nnfit.config.quoting import quote
from nnfit.data.tables.layout import with_text_names
from nnfit.errors import UserError
from nnfit.evaluation.intervals import LEVEL, checked_level
from nnfit.objectives.scores import Answers

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.exceptions import DataConversionWarning, NotFittedError
except ImportError:
    BaseEstimator, ClassifierMixin, RegressorMixin = (type("Plain", (), {}) for _ in range(3))
    DataConversionWarning, NotFittedError = UserWarning, UserError

# The key of `nnfit train` that each parameter sets.
KEYS = {
    "model": "model",
    "activation": "activation",
    "optimizer": "optimizer",
    "loss": "loss",
    "validation": "validation",
    "width": "model.width",
    "depth": "model.depth",
    "dropout": "model.dropout",
    "lr": "optimizer.lr",
    "weight_decay": "optimizer.weight_decay",
    "max_epochs": "trainer.max_epochs",
    "random_state": "seed",
}


@dataclass(eq=False, repr=False, kw_only=True)
class _Estimator(BaseEstimator):
    model: str | None = None
    activation: str | None = None
    optimizer: str | None = None
    loss: str | None = None
    validation: str | None = None
    width: int | Sequence[int] | None = None
    depth: int | None = None
    dropout: float | None = None
    lr: float | None = None
    weight_decay: float | None = None
    max_epochs: int | None = None
    random_state: int | np.random.RandomState | None = None
    overrides: Sequence[str] = ()

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def set_params(self, **params: Any) -> Self:
        if unknown := params.keys() - self.get_params():
            raise UserError(
                f"Invalid parameter {min(unknown)!r}. Choose from: {', '.join(self.get_params())}."
            )
        self.__dict__.update(params)
        return self

    def __repr__(self) -> str:
        given = (
            f"{field.name}={value!r}"
            for field in fields(self)
            if (value := getattr(self, field.name)) is not field.default
        )
        return f"{type(self).__name__}({', '.join(given)})"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _fit(self, X: Any, targets: DataFrame, weights: ArrayLike | None, task: str) -> None:
        """Train on every column of `X`: choosing the features is the caller's job here."""
        from nnfit.pipeline.frames import fit_in_memory

        inputs = _as_frame(X)
        if len(inputs) != len(targets):
            raise UserError(f"X has {len(inputs):,} rows, and y has {len(targets):,}.")
        if len(inputs) < 2:
            raise UserError(f"X has {len(inputs)} sample(s), which is too few to fit.")
        added = targets.rename(columns=lambda name: _unused(name, inputs))
        names = list(added)
        settings = [f"data.task={task}", f"data.inputs=[{','.join(map(quote, inputs))}]"]
        if weights is not None:
            added[name := _unused("sample_weight", inputs)] = _as_weights(weights, len(inputs))
            settings.append(f"data.weight={name}")
        for parameter, key in KEYS.items():
            value = getattr(self, parameter)
            value = value.randint(2**31) if isinstance(value, np.random.RandomState) else value
            if value is not None:
                settings.append(f"{key}={np.asarray(value).tolist()}".replace(" ", ""))
        settings += [self.overrides] if isinstance(self.overrides, str) else self.overrides
        record, model, *_ = fit_in_memory(pd.concat([inputs, added], axis=1), names, settings)
        if model is None:
            raise UserError(record.verdict)
        self.model_, self.verdict_, self._names = model, record.verdict, list(inputs)
        self.metrics_ = msgspec.to_builtins(record.metrics)
        self.n_features_in_ = len(self._names)
        self.__dict__.pop("feature_names_in_", None)
        if _has_names(X):
            self.feature_names_in_ = np.array(list(X.columns), object)

    def _answers(self, X: Any, level: float = LEVEL) -> Answers:
        """Columns are matched by name if both tables have names, and otherwise by position."""
        if not hasattr(self, "model_"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        frame = _as_frame(X)
        if not (_has_names(X) and hasattr(self, "feature_names_in_")):
            if frame.shape[1] != self.n_features_in_:
                raise UserError(
                    f"X has {frame.shape[1]} features, but {type(self).__name__} is expecting "
                    f"{self.n_features_in_} features as input."
                )
            frame = frame.set_axis(self._names, axis="columns")
        return self.model_.answers_for(self.model_.encoder.encode(frame), level=level)


class Regressor(RegressorMixin, _Estimator):
    """Predicts one quantity or several from an array or a DataFrame, with gaps and categories.

    A parameter left as None is chosen for the data. `KEYS` has the key of `nnfit train` that each
    one sets, and `overrides` takes any other, as in `["model.norm=layer"]`. After `fit`,
    `verdict_` and `metrics_` hold what a run's folder would.
    """

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        values = _as_quantities(y)
        self._shape = values.shape[1:]
        targets = DataFrame(values.reshape(len(values), -1))
        targets.columns = [f"y{n}" for n in targets] if self._shape else ["y"]
        self._fit(X, targets, sample_weight, "regression")
        return self

    def predict(self, X: Any) -> NDArray:
        return self._answers(X).prediction.numpy().reshape(-1, *self._shape)

    def predict_interval(self, X: Any, level: float = LEVEL) -> tuple[NDArray, NDArray]:
        """The lower and the upper bounds that hold `level` of new values."""
        _, lower, upper, *_ = self._answers(X, checked_level(level))
        return lower.numpy().reshape(-1, *self._shape), upper.numpy().reshape(-1, *self._shape)

    def score(self, X: Any, y: ArrayLike, sample_weight: Any = None) -> float:
        """R², averaged over the targets. For a constant target it is 1 if exact, and else 0."""
        predicted = self._answers(X).prediction.numpy()
        actual = _as_quantities(y).reshape(predicted.shape)
        mean = np.average(actual, 0, sample_weight)
        error, spread = (np.average((actual - p) ** 2, 0, sample_weight) for p in (predicted, mean))
        return float(np.mean(1 - np.divide(error, spread, np.sign(error), where=spread > 0)))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class Classifier(ClassifierMixin, _Estimator):
    """Predicts a class, and each one's probability. Its parameters are those of `Regressor`."""

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        labels = _as_target(y)
        if labels.shape[1:] == (1,):
            message = "A column-vector y was passed when a 1d array was expected. It was flattened."
            warnings.warn(message, DataConversionWarning, stacklevel=2)
            labels = labels[:, 0]
        if labels.ndim > 1:
            raise UserError(f"y has shape {labels.shape}. Give one label for each row.")
        if labels.dtype.kind == "f" and (labels % 1).any():
            raise UserError("Unknown label type: y is continuous. Use nnfit.Regressor.")
        classes, codes = np.unique(labels, return_inverse=True)
        if len(classes) == 1:
            raise UserError("y has only one class, so there is nothing to learn.")
        # The model learns each class's position, so that no two labels are read as one.
        self._fit(X, DataFrame({"y": codes}), sample_weight, "classification")
        self.classes_ = classes
        return self

    def predict(self, X: Any) -> NDArray:
        choices = self._answers(X).choice[:, 0].numpy()
        return self.classes_[self._positions[choices]]

    def predict_proba(self, X: Any) -> NDArray:
        """A column for each of `classes_`."""
        known = self._answers(X).prediction.numpy()
        probabilities = np.zeros((len(known), len(self.classes_)))
        probabilities[:, self._positions] = known
        return probabilities

    def score(self, X: Any, y: ArrayLike, sample_weight: Any = None) -> float:
        """The accuracy."""
        return float(np.average(self.predict(X) == _as_target(y).ravel(), weights=sample_weight))

    @property
    def _positions(self) -> NDArray:
        """Of the model's classes in `classes_`. One whose rows all have weight 0 may be absent."""
        return np.array(self.model_.spec.targets[0].classes, int)


def _has_names(X: Any) -> bool:
    return hasattr(X, "columns") and all(isinstance(name, str) for name in X.columns)


def _as_frame(X: Any) -> DataFrame:
    """`X` with a distinct name for each column, and numbered rows."""
    if hasattr(X, "toarray"):
        raise UserError("X is sparse, which is not supported. Pass X.toarray().")
    frame = X.to_pandas() if hasattr(X, "to_pandas") else X
    if not isinstance(frame, DataFrame):
        array = np.asarray(X, object if isinstance(X, list | tuple) else None)
        if array.ndim != 2:
            raise UserError(
                f"X has shape {array.shape}, and needs rows and columns. Reshape your data, "
                "with X.reshape(-1, 1) if it is one column."
            )
        frame = DataFrame(array)
    frame = frame.infer_objects().reset_index(drop=True)
    if any(dtype.kind == "c" for dtype in frame.dtypes):
        raise UserError("Complex data not supported. Give real and imaginary parts as columns.")
    if not frame.shape[1]:
        raise UserError(
            f"X has 0 feature(s) (shape={frame.shape}) while a minimum of 1 is required."
        )
    if _has_names(X):
        return with_text_names(frame)
    return frame.set_axis([f"x{n}" for n in range(frame.shape[1])], axis="columns")


def _as_target(y: ArrayLike | None) -> NDArray:
    if y is None:
        raise UserError("This estimator requires y to be passed, but the target y is None.")
    values = np.asarray(y)
    if values.dtype.kind == "c":
        raise UserError("Complex data not supported. Give real and imaginary parts as targets.")
    if values.ndim not in (1, 2) or not len(values):
        raise UserError(f"y has shape {values.shape}. Give a value for each row.")
    if pd.isna(values).any() or (values.dtype.kind == "f" and np.isinf(values).any()):
        raise UserError("Input y contains NaN or infinity. Leave out those rows.")
    return values


def _as_quantities(y: ArrayLike | None) -> NDArray:
    values = _as_target(y)
    try:
        return values.astype(float)
    except ValueError as error:
        raise UserError(
            f"y must hold numbers: {error}. For labels, use nnfit.Classifier."
        ) from None


def _as_weights(weights: ArrayLike, rows: int) -> NDArray:
    values = np.asarray(weights, float)
    if values.shape not in ((), (rows,)):
        raise UserError(f"sample_weight has shape {values.shape}, and X has {rows:,} rows.")
    if not values.any():
        raise UserError("sample_weight must hold at least one weight that is not zero.")
    return np.broadcast_to(values, rows)


def _unused(name: str, frame: DataFrame) -> str:
    return _unused(f"{name}_", frame) if name in frame.columns else name
