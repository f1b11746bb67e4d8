"""The normal distribution of a vector."""

from collections.abc import Sequence

from zgrad import linalg
from zgrad.core.tensor import Tensor
from zgrad.distributions.distribution import Distribution
from zgrad.distributions.normal import LOG_SQRT_TAU
from zgrad.ops.tensor.random import randn
from zgrad.ops.tensor.views import broadcast_shapes


class MultivariateNormal(Distribution):
    """Has the mean `loc`, of the shape (..., n), and one of three matrices of (..., n, n).

    They are the covariance, its inverse, and its lower triangular Cholesky factor.
    """

    has_rsample = True

    def __init__(
        self,
        loc: Tensor,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        given = [x for x in (covariance_matrix, precision_matrix, scale_tril) if x is not None]
        if len(given) != 1 or not loc.ndim or given[0].shape[-2:] != (loc.shape[-1],) * 2:
            raise ValueError("MultivariateNormal: expected loc (..., n) and one matrix (..., n, n)")
        (matrix,) = given
        batch_shape = broadcast_shapes(loc.shape[:-1], matrix.shape[:-2])
        super().__init__(batch_shape, loc.shape[-1:], validate_args)
        self._require(~loc.isnan(), "a loc without NaN")
        if scale_tril is None:
            self._require((matrix - matrix.mT).abs() <= 1e-6 + 1e-5 * matrix.abs(), "symmetry")
            matrix = linalg.cholesky(matrix if precision_matrix is None else linalg.inv(matrix))
        self._require(matrix == matrix.tril(), "a lower triangular scale_tril")
        self._require(matrix.diagonal(0, -2, -1) > 0, "a positive diagonal")
        self.loc, self._factor = loc.expand(self._extended_shape()), matrix

    @property
    def scale_tril(self) -> Tensor:
        """The covariance's Cholesky factor."""
        return self._factor.expand((*self._extended_shape(), *self.event_shape))

    @property
    def covariance_matrix(self) -> Tensor:
        """Of the shape (*batch_shape, n, n)."""
        return self.scale_tril @ self.scale_tril.mT

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return self.scale_tril.square().sum(-1)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        noise = randn((*self._extended_shape(sample_shape), 1), dtype=self.loc.dtype)
        return self.loc + (self._factor @ noise).squeeze(-1)

    def log_prob(self, value: Tensor) -> Tensor:
        distance = self._whitened_square((value - self.loc).unsqueeze(-1))
        return -(distance / 2 + self._log_normalizer())

    def entropy(self) -> Tensor:
        return (self._log_normalizer() + self.event_shape.numel() / 2).expand(self.batch_shape)

    def _whitened_square(self, columns: Tensor) -> Tensor:
        """(..., n, k) -> (...), the sum of the columns' squared Mahalanobis lengths."""
        whitened: Tensor = linalg.solve_triangular(self._factor, columns, upper=False)
        return whitened.square().sum((-2, -1))

    def _log_normalizer(self) -> Tensor:
        return (self._factor.diagonal(0, -2, -1).log() + LOG_SQRT_TAU).sum(-1)
