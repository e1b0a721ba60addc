"""Ridge regression, with the exact scores of left-out rows from a single factorization."""

import numpy as np

_CHUNK_SIZE = 2048


class RidgeSolution:
    """Minimizes Σ w_i ‖y_i − x_i·coef − intercept‖² + penalty·‖coef‖².

    With the hat matrix H and the residuals e, both scaled by √w, a fit without the rows S has the
    residuals (I − H_SS)⁻¹ e_S on them. scikit-learn's RidgeCV covers only single rows, by an
    eigendecomposition that is several times slower.

    Attributes:
        coef: Shape (feature_count, target_count).
        intercept: Shape (target_count,).
    """

    def __init__(
        self, features: np.ndarray, targets: np.ndarray, sample_weight: np.ndarray, penalty: float
    ) -> None:
        fractions = (sample_weight / sample_weight.sum()).astype(np.float32)
        sqrt_weights = np.sqrt(sample_weight)[:, None]
        feature_mean, target_mean = fractions @ features, fractions @ targets
        scaled_targets = ((targets - target_mean) * sqrt_weights).astype(np.float32)
        scaled = features - feature_mean
        scaled *= sqrt_weights
        # H = u uᵀ + I − F Fᵀ in the dual form, and u uᵀ + F Fᵀ in the primal, where u = √fractions
        # is the intercept's part and F is `_factor`.
        self._is_dual = len(features) < features.shape[1]
        if self._is_dual:
            inverse_factor = _invert_cholesky_factor(scaled @ scaled.T, penalty)
            self.coef = scaled.T @ (inverse_factor.T @ (inverse_factor @ scaled_targets))
            inverse_factor *= np.sqrt(penalty)
            self._factor = np.ascontiguousarray(inverse_factor.T)
        else:
            inverse_factor = _invert_cholesky_factor(scaled.T @ scaled, penalty)
            self.coef = inverse_factor.T @ (inverse_factor @ (scaled.T @ scaled_targets))
            for chunk in np.array_split(scaled, 1 + len(scaled) // _CHUNK_SIZE):
                chunk[:] = chunk @ inverse_factor.T
            self._factor = scaled
        self.intercept = target_mean - feature_mean @ self.coef
        self._targets, self._sqrt_fractions = targets, np.sqrt(fractions)[:, None]
        self._residuals = targets - features @ self.coef - self.intercept

    def score_leave_one_out(self) -> np.ndarray:
        """Return each row's scores by a fit without it, of shape (row_count, target_count)."""
        squared_norms = np.einsum("ij,ij->i", self._factor, self._factor)[:, None]
        diagonal = (squared_norms if self._is_dual else 1 - squared_norms) - self._sqrt_fractions**2
        return self._targets - self._residuals / diagonal.clip(1e-6)

    def score_left_out(self, rows: np.ndarray) -> np.ndarray:
        """Return the scores of `rows` by a fit without any of them."""
        factor, scale = self._factor[rows], self._sqrt_fractions[rows].clip(1e-12)
        residuals = self._residuals[rows] * scale
        if self._is_dual:
            residuals = np.linalg.solve(factor @ factor.T - scale @ scale.T, residuals)
        elif len(rows) <= (factor := np.hstack([factor, scale])).shape[1]:
            residuals = np.linalg.solve(np.eye(len(rows)) - factor @ factor.T, residuals)
        else:  # the Woodbury identity bounds the system's size by the feature count
            system = np.eye(factor.shape[1]) - factor.T @ factor
            residuals = residuals + factor @ np.linalg.solve(system, factor.T @ residuals)
        return self._targets[rows] - residuals / scale


def _invert_cholesky_factor(gram: np.ndarray, penalty: float) -> np.ndarray:
    """Return the triangular R with RᵀR = (gram + penalty·I)⁻¹. This overwrites `gram`."""
    from scipy import linalg

    gram[np.diag_indices_from(gram)] += penalty
    lower = linalg.cholesky(gram.T, lower=True, overwrite_a=True, check_finite=False)
    (invert_triangular,) = linalg.get_lapack_funcs(["trtri"], [lower])
    return invert_triangular(lower, lower=True, overwrite_c=True)[0]
