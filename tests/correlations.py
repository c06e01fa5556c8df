"""The correlation functions by their textbook formulas, in mpmath and in torch."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import mpmath
import pytest
import torch

from torchstan import functional


def size_of(length):
    return (1 + math.isqrt(1 + 8 * length)) // 2


def places(size, by_rows):
    if by_rows:
        return [(i, j) for i in range(size) for j in range(i)]
    return [(i, j) for j in range(size) for i in range(j + 1, size)]


def starts(size, *batch, dtype=torch.float64, device="cpu", radius=2.0, seed=0):
    """Uniform in [-radius, radius], as samplers start."""
    generator = torch.Generator().manual_seed(seed)
    uniform = torch.rand(*batch, size * (size - 1) // 2, dtype=torch.float64, generator=generator)
    return (radius * (2 * uniform - 1)).to(device, dtype)


def log_constant(m, eta, size):
    """Of the LKJ density: equation 16 of Lewandowski, Kurowicka and Joe (2009)."""
    total = 0 * eta
    for k in range(1, size):
        shape = eta + (size - k - 1) / 2
        log_beta = 2 * m.lgamma(shape) - m.lgamma(2 * shape)
        total = total - (size - k) * ((2 * eta - 2 + size - k) * m.log(2 + 0 * eta) + log_beta)
    return total


def stick_breaking(m, y, by_rows):
    """Stan's reference manual: the rows of L and the log Jacobian, for y a list of m's numbers."""
    size = size_of(len(y))
    partial = {place: m.tanh(x) for place, x in zip(places(size, by_rows), y, strict=True)}
    zero = 0 * y[0]
    rows, log_jacobian = [], zero
    for i in range(size):
        row, left = [], 1 + zero
        for j in range(i):
            z = partial[i, j]
            row.append(z * m.sqrt(left))
            log_jacobian = log_jacobian + m.log(1 - z * z)
            log_jacobian = log_jacobian + (m.log(left) if by_rows else (size - j - 2) * m.log(1 - z * z)) / 2
            left = left - row[-1] ** 2
        rows.append([*row, m.sqrt(left), *[zero] * (size - i - 1)])
    return rows, log_jacobian


def exact_unconstrained(y, eta, by_rows):
    """The density of y and its gradients in y and eta. Each (tanh y + 1) / 2 has a symmetric beta law."""
    size, eta = size_of(len(y)), mpmath.mpf(eta)
    shapes = [eta + mpmath.mpf(size - 2 - j) / 2 for j in range(size - 1)]
    constants = [mpmath.log(mpmath.beta(0.5, b)) for b in shapes]
    slopes = [mpmath.digamma(b + 0.5) - mpmath.digamma(b) for b in shapes]
    known = {x: (mpmath.log(mpmath.cosh(x)), mpmath.tanh(x)) for x in set(y)}
    entries = [(j, *known[x]) for (_, j), x in zip(places(size, by_rows), y, strict=True)]
    value = mpmath.fsum(-2 * shapes[j] * log_cosh - constants[j] for j, log_cosh, _ in entries)
    in_eta = mpmath.fsum(slopes[j] - 2 * log_cosh for j, log_cosh, _ in entries)
    return float(value), [float(-2 * shapes[j] * tanh) for j, _, tanh in entries], float(in_eta)


def constrain(y, by_rows):
    rows, log_jacobian = stick_breaking(torch, y.unbind(-1), by_rows)
    factor = torch.stack([torch.stack(row, -1) for row in rows], -2)
    return factor if by_rows else factor @ factor.mT, log_jacobian


def free(matrix, by_rows):
    factor = matrix.tril() if by_rows else torch.linalg.cholesky((matrix + matrix.mT) / 2)
    entries = [
        factor[..., i, j] / factor[..., i, j:].norm(dim=-1) for i, j in places(matrix.shape[-1], by_rows)
    ]
    return torch.stack(entries, -1).atanh()


def lkj_corr(matrix, eta):
    log_determinant = 2 * torch.linalg.cholesky((matrix + matrix.mT) / 2).diagonal(0, -2, -1).log().sum(-1)
    return log_constant(torch, eta, matrix.shape[-1]) + (eta - 1) * log_determinant


def lkj_corr_cholesky(factor, eta):
    size = factor.shape[-1]
    terms = ((size - i - 3 + 2 * eta) * factor[..., i, i].log() for i in range(1, size))
    return log_constant(torch, eta, size) + sum(terms)


def lkj_cov(covariance, mu, sigma, eta):
    scale = covariance.diagonal(0, -2, -1).sqrt()
    of_scales = -(((scale.log() - mu) / sigma) ** 2) / 2 - (scale * sigma * math.sqrt(2 * math.pi)).log()
    return lkj_corr(covariance / scale[..., None] / scale[..., None, :], eta) + of_scales.sum(-1)


def unconstrained(y, eta, by_rows):
    value, log_jacobian = constrain(y, by_rows)
    return (lkj_corr_cholesky if by_rows else lkj_corr)(value, eta) + log_jacobian


def joined(outputs):
    """A function's results as one tensor."""
    if isinstance(outputs, torch.Tensor):
        return outputs
    return torch.cat([outputs[0].flatten(-2), outputs[1].unsqueeze(-1)], -1)


def value_and_gradients(function, arguments, general=False, weights=None):
    """By the kernels' own reverse pass, or by the formulas that torch.func runs."""
    leaves = [x.detach().requires_grad_() for x in arguments]
    if general:
        value, pull_back = torch.func.vjp(function, *leaves)
    else:
        value = function(*leaves)
    if weights is None:
        weights = torch.linspace(1, 2, value.numel(), dtype=torch.float64).view(value.shape)
    weights = weights.to(value).expand(value.shape)
    return value, *(pull_back(weights) if general else torch.autograd.grad(value, leaves, weights))


@dataclass(frozen=True)
class MatrixOp:
    """In the shape of a row of tests/table.py."""

    public: Callable
    formula: Callable
    kinds: str  # a letter an argument: y, Factor, Correlations, Sigma, mu, sigma or eta
    counts = 0

    @property
    def name(self):
        return self.public.__name__

    @property
    def is_density(self):
        return self.name.endswith("_lpdf")

    def function(self, *arguments, **options):
        return joined(self.public(*arguments, **options))

    def textbook(self, *arguments):
        return joined(self.formula(*(torch.as_tensor(x, dtype=torch.float64) for x in arguments)))

    def sample(self, shape, device="cpu", dtype=torch.float64, requires_grad=False, size=3):
        y = starts(size, *shape, radius=1 / math.sqrt(size))
        generator = torch.Generator().manual_seed(1)
        scale, mu, sigma = 0.5 + torch.rand(3, *shape, size, dtype=torch.float64, generator=generator)
        matrix = constrain(y, False)[0]
        drawn = {
            "y": y,
            "F": constrain(y, True)[0],
            "C": matrix,
            "S": matrix * scale[..., None] * scale[..., None, :],
            "m": mu,
            "s": sigma,
            "e": 2 * scale[..., 0],
        }
        return [drawn[kind].to(device, dtype, copy=True).requires_grad_(requires_grad) for kind in self.kinds]


MAPS = [
    MatrixOp(functional.cholesky_corr_constrain, lambda y: constrain(y, True), "y"),
    MatrixOp(functional.corr_matrix_constrain, lambda y: constrain(y, False), "y"),
    MatrixOp(functional.cholesky_corr_free, lambda factor: free(factor, True), "F"),
    MatrixOp(functional.corr_matrix_free, lambda matrix: free(matrix, False), "C"),
]
DENSITIES = [
    MatrixOp(functional.lkj_corr_cholesky_lpdf, lkj_corr_cholesky, "Fe"),
    MatrixOp(functional.lkj_corr_lpdf, lkj_corr, "Ce"),
    MatrixOp(functional.lkj_cov_lpdf, lkj_cov, "Smse"),
    MatrixOp(
        functional.lkj_corr_cholesky_unconstrained_lpdf, lambda y, eta: unconstrained(y, eta, True), "ye"
    ),
    MatrixOp(functional.lkj_corr_unconstrained_lpdf, lambda y, eta: unconstrained(y, eta, False), "ye"),
]
MATRIX_OPS = [*MAPS, *DENSITIES]

both_orders = pytest.mark.parametrize("by_rows", [True, False], ids=["factor", "matrix"])
