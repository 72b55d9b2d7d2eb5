"""ATen's elementwise operators, in terms of the primitives that a processor has.

In float32 the special functions are polynomials, which vectorise, and are right to a few units in
the last place. In float64 they are the C library's.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import cache, partial, wraps

import numpy as np
import torch
from numpy.polynomial import Chebyshev, Polynomial

from nnfit.engines.stacked.native.expressions import COMPARISONS, Expr, apply, constant, where

# tanh(x) / x as a ratio of polynomials in x^2, lowest power first: a minimax fit up to the limit.
TANH_LIMIT = 8.0
TANH_ABOVE = (1.0, 0.134467932, 0.00357431076, 2.193908e-05, 1.52923937e-08)
TANH_BELOW = (1.0, 0.467801225, 0.0261747942, 0.000341571434, 8.54766825e-07)
# A float32 added to this is rounded to a whole number, which then stands in its lowest bits.
ROUNDER = 1.5 * 2**23
MANTISSA, EXPONENT_BIAS = 23, 127

Function = Callable[[Expr], Expr]


def _special(quick: Function) -> Function:
    """`quick` in float32, and otherwise the C function of its name."""
    return wraps(quick)(
        lambda x: quick(x) if x.dtype == torch.float32 else apply(quick.__name__, x)
    )


def _polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    value = x * coefficients[-1] + coefficients[-2]
    for coefficient in reversed(coefficients[:-2]):
        value = value * x + coefficient
    return value


def _fitted(function: Callable, low: float, high: float, degree: int) -> Function:
    """The polynomial that comes nearest to `function` between the two, to within a little."""

    @cache
    def coefficients() -> list[float]:
        fit = Chebyshev.interpolate(np.vectorize(function), degree, (low, high))
        return list(map(float, fit.convert(kind=Polynomial).coef))

    return lambda x: _polynomial(x, coefficients())


def _less_multiple(x: Expr, count: Expr, period: float) -> Expr:
    """x - count * period, with the period in parts so short that their products are exact."""
    for _ in range(2):
        mantissa, exponent = math.frexp(period)
        part = math.ldexp(round(mantissa * 2**11), exponent - 11)
        x, period = x - count * part, period - part
    return x - count * period


_expm1_over_x = _fitted(lambda x: math.expm1(x) / x, -0.35, 0.35, 5)
_atanh_over_x = _fitted(lambda square: math.atanh(square**0.5) / square**0.5, 0, 0.03, 3)
_sin_over_x = _fitted(lambda square: math.sin(square**0.5) / square**0.5, 0, 2.5, 4)
_erf_over_x = _fitted(lambda square: math.erf(square**0.5) / square**0.5, 0, 1, 5)
_scaled_erfc = _fitted(lambda t: math.erfc(1 / t) * math.exp(t**-2), 0.25, 1, 6)


@_special
def exp(x: Expr) -> Expr:
    x = clamp(x, -88, 89)  # whose powers of two have the exponents of 0 and of infinity
    rounded = x * (1 / math.log(2)) + (ROUNDER + EXPONENT_BIAS)
    rest = _less_multiple(x, rounded - (ROUNDER + EXPONENT_BIAS), math.log(2))
    power = (rounded.view(torch.int32) << MANTISSA).view(torch.float32)
    return (rest * _expm1_over_x(rest) + 1) * power


@_special
def expm1(x: Expr) -> Expr:
    return where(absolute(x) < 0.35, x * _expm1_over_x(x), exp(x) - 1)


@_special
def log(x: Expr) -> Expr:
    bits, middle = x.view(torch.int32), constant(0.5**0.5, x.dtype).view(torch.int32)
    exponent = (bits - middle) >> MANTISSA
    near_one = (bits - (exponent << MANTISSA)).view(torch.float32)
    ratio = (near_one - 1) / (near_one + 1)
    value = 2 * ratio * _atanh_over_x(ratio * ratio) + exponent.to(x.dtype) * math.log(2)
    edge = where(x < 0, math.nan, where(x <= 0, -math.inf, x))
    return where((x > 0) & (x < math.inf), value, edge)


@_special
def log1p(x: Expr) -> Expr:
    rounded = x + 1
    lost = x - (rounded - 1)  # which counts for anything only where the logarithm's slope is 1
    return log(rounded) + where(absolute(x) < 0.5, lost - lost * x, 0)


@_special
def tanh(x: Expr) -> Expr:
    x = clamp(x, -TANH_LIMIT, TANH_LIMIT)
    square = x * x
    return x * _polynomial(square, TANH_ABOVE) / _polynomial(square, TANH_BELOW)


@_special
def erf(x: Expr) -> Expr:
    x = clamp(x, -4, 4)
    square, size = x * x, absolute(x)
    far = apply("copysign", 1 - exp(-square) * _scaled_erfc(1 / size), x)
    return where(size < 1, x * _erf_over_x(square), far)


def _wave(x: Expr, phase: float) -> Expr:
    """sin(x + phase * pi)"""
    rounded = x * (1 / math.pi) + phase + ROUNDER
    rest = _less_multiple(x, rounded - ROUNDER - phase, math.pi)
    sign = rounded.view(torch.int32) << 31  # of every other half turn
    rest = apply("xor", rest.view(torch.int32), sign).view(torch.float32)
    return clamp(rest * _sin_over_x(rest * rest), -1, 1)


@_special
def sin(x: Expr) -> Expr:
    return _wave(x, 0)


@_special
def cos(x: Expr) -> Expr:
    return _wave(x, 0.5)


def absolute(x: Expr) -> Expr:
    return apply("fabs", x) if x.dtype.is_floating_point else where(x < 0, -x, x)


def clamp(x: Expr, min: Expr | float | None = None, max: Expr | float | None = None) -> Expr:
    """A NaN in `x` stays, so that a diverged member is seen to be."""
    x = x if min is None else where(x < min, min, x)
    return x if max is None else where(x > max, max, x)


def maximum(a: Expr, b: Expr) -> Expr:
    return where((a < b) | apply("ne", b, b), b, a)


def minimum(a: Expr, b: Expr) -> Expr:
    return where((a > b) | apply("ne", b, b), b, a)


def _power(x: Expr, exponent: Expr) -> Expr:
    if exponent.op != "constant" or exponent.data not in (1, 2, 3):
        return apply("pow", x, exponent)
    return math.prod([x] * int(exponent.data - 1), start=x)


def _scaled(x: Expr, factor: float) -> Expr:
    return x if factor == 1 else x * factor


# By the operator's name. Each is given its positional arguments in one type, and keywords as is.
ELEMENTWISE: dict[str, Callable[..., Expr]] = {
    **{name: partial(apply, name) for name in (*COMPARISONS, "sqrt", "floor")},
    **{f.__name__: f for f in (exp, expm1, log, log1p, tanh, erf, sin, cos)},
    **{f.__name__: f for f in (clamp, maximum, minimum, where)},
    **dict.fromkeys(("logical_and", "bitwise_and"), operator.and_),
    **dict.fromkeys(("logical_or", "bitwise_or"), operator.or_),
    "logical_not": lambda x: apply("eq", x, 0),
    "add": lambda a, b, alpha=1: a + _scaled(b, alpha),
    "sub": lambda a, b, alpha=1: a - _scaled(b, alpha),
    "mul": operator.mul,
    "div": lambda a, b: a / b,
    "neg": operator.neg,
    "abs": absolute,
    "sign": lambda x: (x > 0).to(x.dtype) - (x < 0).to(x.dtype),
    "pow": _power,
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / apply("sqrt", x),
    "sigmoid": lambda x: 1 / (1 + exp(-x)),
    "relu": lambda x: clamp(x, 0),
    "hardtanh": lambda x, low=-1, high=1: clamp(x, low, high),
    "leaky_relu": lambda x, slope=0.01: where(x > 0, x, x * slope),
    "addcmul": lambda x, a, b, value=1: x + _scaled(a, value) * b,
    "addcdiv": lambda x, a, b, value=1: x + _scaled(a, value) / b,
    "lerp": lambda start, end, weight: start + weight * (end - start),
}
