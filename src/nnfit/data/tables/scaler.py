"""Encoded rows -> a network's inputs, by statistics of the rows that it is fitted on."""

import math
from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor

from nnfit.data.dataset import Scaler, Store
from nnfit.data.tables.columns import Column

CHUNK = 1 << 18  # cells at a time, which stay in the processor's cache


class TableScaler(Scaler):
    """(B, C) -> (B, D): numbers, flags for their gaps, cycles of dates, then category codes.

    Numbers are never clipped, so that a calibration stays smooth and extrapolates. Constants are
    float64 buffers, because an ONNX export would round Python floats to float32.
    """

    # Set by the columns. `numbers` and `categories` index all columns; the next two, the numbers.
    numbers: Tensor
    categories: Tensor
    flagged: Tensor
    cyclic: Tensor
    frequencies: Tensor
    phases: Tensor
    starts: Tensor  # of each category's stretch of `codes`
    order: Tensor  # of all columns, among the numbers followed by the categories
    last: Tensor  # each category's highest level
    trends: Tensor  # 0 for a date of which only the cycles are inputs, and else 1
    bounded: Tensor  # all but dates, since every new row has a new one
    # Learned
    fill: Tensor
    centre: Tensor
    scale: Tensor
    low: Tensor
    high: Tensor
    had_gaps: Tensor
    codes: Tensor  # per category, for unseen, each level and a gap: its code, or 0 if not met

    def __init__(self, columns: Sequence[Column], standardize: bool = True) -> None:
        super().__init__()
        self.standardize = standardize
        numbers = [column for column in columns if column.kind != "category"]
        levels = [len(column.levels) for column in columns if column.kind == "category"]
        # A cosine is a shifted sine: ONNX Runtime has long had only the sine in float64.
        waves = [
            (index, 2 * math.pi / period, phase)
            for index, column in enumerate(numbers)
            for period in column.periods
            for phase in (0, math.pi / 2)
        ]
        self.sizes = [column.size for column in columns if column.kind == "category"]
        indices = {
            "numbers": [j for j, column in enumerate(columns) if column.kind != "category"],
            "categories": [j for j, column in enumerate(columns) if column.kind == "category"],
            "flagged": [j for j, column in enumerate(numbers) if column.gaps],
            "cyclic": [wave[0] for wave in waves],
            "starts": list(accumulate((count + 2 for count in levels), initial=0))[:-1],
            "last": levels,
        }
        by_kind = indices["numbers"] + indices["categories"]
        indices["order"] = sorted(range(len(columns)), key=by_kind.__getitem__)
        for name, index in indices.items():
            self.register_buffer(name, torch.tensor(index, dtype=torch.long), persistent=False)
        for name, part in (("frequencies", 1), ("phases", 2)):
            constants = torch.tensor([wave[part] for wave in waves], dtype=torch.float64)
            self.register_buffer(name, constants, persistent=False)
        trends = torch.tensor([column.trend for column in numbers], dtype=torch.float64)
        bounded = torch.tensor([column.kind != "date" for column in numbers], dtype=torch.bool)
        self.register_buffer("trends", trends, persistent=False)
        self.register_buffer("bounded", bounded, persistent=False)
        for name in ("fill", "centre", "low", "high"):
            self.register_buffer(name, torch.zeros(len(numbers), dtype=torch.float64))
        self.register_buffer("scale", torch.ones(len(numbers), dtype=torch.float64))
        self.register_buffer("had_gaps", torch.zeros(len(numbers), dtype=torch.bool))
        self.register_buffer("codes", torch.zeros(sum(levels) + 2 * len(levels), dtype=torch.long))

    def fit(self, inputs: Store, rows: Tensor) -> None:
        step = max(CHUNK // (len(self.numbers) + len(self.categories)), 1)
        met = torch.zeros(len(self.codes), dtype=torch.bool)
        parts = []
        for chunk in rows.cpu().split(step):
            x = inputs[chunk].to(self.fill.device)
            parts.append(_summary(x.index_select(1, self.numbers)))
            met[self._slots(x).cpu()] = True
        counts, means, squares, lows, highs = torch.stack(parts, dim=1)  # each (chunks, numbers)
        count = counts.sum(dim=0)
        mean = (counts * means).sum(dim=0) / count.clamp(min=1)
        variance = (squares + counts * (means - mean).square()).sum(dim=0) / count.clamp(min=1)
        self.fill.copy_(mean)
        self.low.copy_(lows.amin(dim=0))
        self.high.copy_(highs.amax(dim=0))
        self.had_gaps.copy_(count < len(rows))
        if self.standardize:
            self.centre.copy_(mean)
            self.scale.copy_(variance.sqrt().where((self.high > self.low) & (variance > 0), 1))
        self.codes.zero_()
        for start, size in zip(self.starts.tolist(), self.sizes, strict=True):
            self.codes[start : start + size] = torch.arange(size) * met[start : start + size]

    def forward(self, x: Tensor) -> Tensor:
        # Parts that a table lacks are skipped, since exporters stumble on empty tensors.
        parts = []
        if len(self.numbers):
            values = x.index_select(1, self.numbers)
            gaps = values.isnan()
            values = torch.where(gaps, self.fill, values)
            parts.append((values - self.centre) / self.scale * self.trends)
            if len(self.flagged):
                # A flag that was never raised in training would meet untrained weights.
                parts.append((gaps & self.had_gaps).to(x.dtype).index_select(1, self.flagged))
            if len(self.cyclic):
                angles = values.index_select(1, self.cyclic) * self.frequencies + self.phases
                parts.append(angles.sin() * (~gaps).to(x.dtype).index_select(1, self.cyclic))
        if len(self.categories):
            parts.append(self.codes[self._slots(x)].to(x.dtype))
        return torch.cat(parts, dim=1)

    def unfamiliar(self, x: Tensor) -> Tensor:
        return self._unfamiliar(x).any(dim=1)

    def unfamiliar_cells(self, x: Tensor) -> Tensor:
        """Which cells lie outside what `fit` saw: (B, C)."""
        return self._unfamiliar(x).index_select(1, self.order)

    @property
    def extent(self) -> Tensor:
        """Each column's least and greatest encoded value in training, or code: (2, C) float64."""
        low, high = torch.cat([self.low, self.last.clamp(max=1)]), torch.cat([self.high, self.last])
        return torch.stack([low, high])[:, self.order]

    def _unfamiliar(self, x: Tensor) -> Tensor:
        parts = []
        if len(self.numbers):
            values = x.index_select(1, self.numbers)
            outside = (values < self.low) | (values > self.high)
            parts.append((outside & self.bounded) | (values.isnan() & ~self.had_gaps))
        if len(self.categories):
            parts.append(self.codes[self._slots(x)] == 0)
        return torch.cat(parts, dim=1)

    def _slots(self, x: Tensor) -> Tensor:
        """Where each category cell lies in `codes`: (B, C) -> (B, categories)."""
        cells = x.index_select(1, self.categories)
        gaps = cells.isnan()
        levels = torch.where(gaps, torch.zeros_like(cells), cells).long()
        levels = levels * ((levels > 0) & (levels <= self.last))
        return self.starts + levels + gaps * (self.last + 1)


def _summary(values: Tensor) -> Tensor:
    """Count, mean, squared deviations, least and greatest, gaps aside: (B, D) -> (5, D)."""
    count = len(values) - values.isnan().sum(dim=0).to(values.dtype)
    mean = values.nansum(dim=0) / count.clamp(min=1)
    squares = (values - mean).square_().nansum(dim=0)
    low = values.nan_to_num(math.inf).amin(dim=0)
    high = values.nan_to_num(-math.inf).amax(dim=0)
    return torch.stack([count, mean, squares, low, high])
