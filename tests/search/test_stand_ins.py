"""What stands in for libraries that are slow to import gives their results."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import qmc
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

from fedhpo.search.process import Process, cost
from fedhpo.search.sobol import sobol_points


@pytest.mark.filterwarnings("ignore:The balance properties")
@pytest.mark.parametrize("dimensions", range(1, 16))
def test_sobol_points_are_scipys(dimensions):
    expected = qmc.Sobol(dimensions, seed=np.random.default_rng(dimensions)).random(300)
    assert np.array_equal([*itertools.islice(sobol_points(dimensions, dimensions), 300)], expected)


@given(st.integers(1, 5), st.integers(2, 30), st.integers(0, 2**31))
def test_the_process_is_scikit_learns(features, results, seed):
    rng = np.random.default_rng(seed)
    x, y = rng.random((results, features)), rng.normal(size=results)
    process = Process(rng.uniform(0.5, 2), rng.uniform(0.1, 2, features), rng.uniform(1e-3, 1))
    matern = kernels.Matern(process.lengths, nu=2.5)
    kernel = process.variance * matern + kernels.WhiteKernel(process.noise)
    theirs = GaussianProcessRegressor(kernel, optimizer=None).fit(x, y)
    likelihood, gradient = theirs.log_marginal_likelihood(kernel.theta, eval_gradient=True)
    value, ours = cost(kernel.theta, x, y)
    assert (value, *ours) == pytest.approx((-likelihood, *-gradient), rel=1e-6, abs=1e-8)
    other = rng.random((3, features))
    assert process.between(other, x) == pytest.approx(kernel(other, x))
