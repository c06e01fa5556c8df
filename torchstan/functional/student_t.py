"""Student's t log densities. An infinite ``nu`` is the normal distribution."""

from collections.abc import Sequence

from torch import Tensor

from .._engine import Argument, Kernel
from .._engine.arguments import broadcast_shape, result_dtype, shape_of, working_dtype
from .._engine.distances import radial_terms
from .._engine.kernel import checked
from .._engine.masking import safe_from_autocast

__all__ = ["multi_student_t_cholesky_lpdf", "multi_student_t_lpdf", "student_t_lpdf"]

_student_t = Kernel("student_t_lpdf", "y", "nu", "mu", "sigma")
_radial = Kernel("student_t_radial_lpdf", "dimension", "unit", "squared distance", "log scale", "nu")


def student_t_lpdf(
    y: Argument, nu: Argument, mu: Argument, sigma: Argument, *, reduction: str = "none", propto: bool = False
) -> Tensor:
    """The log density of ``mu + sigma * t``, where t has ``nu`` degrees of freedom."""
    return _student_t(y, nu, mu, sigma, reduction=reduction)


def multi_student_t_lpdf(
    y: Tensor, nu: Argument, mu: Tensor, Sigma: Tensor, *, reduction: str = "none", propto: bool = False
) -> Tensor:
    """The multivariate t log density. ``y`` and ``mu`` are (..., K), and the scale matrix is (..., K, K).

    Outcomes that share a matrix share its factorisation. One that is not positive definite gives NaN.
    """
    return _multivariate(y, nu, mu, Sigma, "Sigma", reduction)


def multi_student_t_cholesky_lpdf(
    y: Tensor, nu: Argument, mu: Tensor, L: Tensor, *, reduction: str = "none", propto: bool = False
) -> Tensor:
    """``multi_student_t_lpdf`` with ``Sigma = L @ L.T``. It reads the lower triangle of ``L`` alone."""
    return _multivariate(y, nu, mu, L, "L", reduction)


def log_density_at_centre(dimension: int, log_scale: Tensor, nu: Tensor) -> Tensor:
    return _radial(dimension, 1.0, 0.0, log_scale, nu)


def _multivariate(y: Tensor, nu: Argument, mu: Tensor, matrix: Tensor, name: str, reduction: str) -> Tensor:
    arguments = checked(
        ("y", "nu", "mu", name), (y, nu, mu, matrix), lambda given: _check_shapes(given, name)
    )
    dtype = result_dtype(arguments, 0)
    working = safe_from_autocast(working_dtype(dtype), y.device)
    y, mu, matrix = (x if x.dtype is working else x.to(working) for x in (y, mu, matrix))
    value = _radial(y.shape[-1], *radial_terms(y, mu, matrix, is_factor=name == "L"), nu, reduction=reduction)
    return value if value.dtype is dtype else value.to(dtype)


def _check_shapes(arguments: Sequence[Argument], matrix_name: str) -> None:
    outcomes, freedom, centres, square = map(shape_of, arguments)
    if len(square) < 2 or square[-1] != square[-2] or square[-1] == 0:
        raise ValueError(f"{matrix_name} must have shape (..., K, K) with K >= 1, not {tuple(square)}")
    for name, shape in (("y", outcomes), ("mu", centres)):
        if not shape or shape[-1] != square[-1]:
            raise ValueError(
                f"{name} must have shape (..., {square[-1]}) to match {matrix_name}, not {tuple(shape)}"
            )
    broadcast_shape(
        ("the batch of y", "nu", "the batch of mu", f"the batch of {matrix_name}"),
        (outcomes[:-1], freedom, centres[:-1], square[:-2]),
    )
