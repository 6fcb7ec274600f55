"""The compiled passes, run through blocks and halos, against plain NumPy and SciPy."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numba import njit
from scipy.optimize import LinearConstraint, minimize

from emsl_dist import Graph
from emsl_dist.kernels.simd import lanes_of, load, store
from emsl_dist.runtime.backend import total_variation
from emsl_dist.runtime.session import Session
from emsl_dist.solvers.primal_dual import Bounds, PrimalDual
from emsl_dist.solvers.quantiles import quantiles
from tests.oracles import incidence, random_graph

EPSILON, DT = 0.3, 10.0


def problem(n, n_classes, seed):
    rng = np.random.default_rng(seed)
    labelled = np.array([0, n // 2, n - 1])
    own = np.arange(3)[:, None] % n_classes == np.arange(n_classes)
    bounds = labelled, np.where(own, EPSILON, -np.inf), np.where(own, np.inf, -EPSILON)
    return random_graph(n, seed), 4 * rng.normal(size=(n, n_classes)), bounds


def run_inner_solver(W, f, bounds, n_iter, n_blocks, coupled=True, step=1.0, dt=DT):
    def block_bounds(block):
        found, nodes = block.locate(bounds[0])
        return Bounds(nodes, bounds[1][found], bounds[2][found])

    def program(team):
        u = team.results["u"] = team.shared(f.shape[1], lambda block: f[block.rows])
        solver = PrimalDual(team, u, coupled, block_bounds, step)
        v = solver.restart()
        variation = team.sum(lambda block: total_variation(block, v))
        team.each(lambda block: solver.aim(block, u, dt))
        solver.iterate(n_iter)
        return variation

    with Session(Graph.from_scipy(W, n_blocks=n_blocks).store, f.shape[1]) as session:
        variation = session.run(program)
        return session.read(["u"])[0], variation


def scipy_iterations(W, f, bounds, n_iter, coupled, step):
    B, w, d = incidence(W)
    w, d = w[:, None], d[:, None]
    u, v_bar, z, tau = f, f / d, np.zeros((len(w), f.shape[1])), step * d
    for _ in range(n_iter):
        z = np.clip(z + w / (2 * step) * (B @ v_bar), -w, w)
        free = (u - tau * (B.T @ z) / d + tau / DT * f) / (1 + tau / DT)
        new = free - coupled * free.mean(axis=1, keepdims=True)
        new[bounds[0]] = np.clip(free[bounds[0]], *bounds[1:])
        u, v_bar = new, (2 * new - u) / d
    return u


@pytest.mark.parametrize(
    ("n_classes", "n_blocks", "coupled", "step"),
    [
        (1, 2, False, 1),
        (2, 1, True, 1),
        (3, 5, True, 0.5),
        (10, 3, True, 1),
        (14, 3, False, 2),
        (100, 4, True, 1),
    ],
)
def test_the_kernel_equals_a_plain_scipy_iteration(n_classes, n_blocks, coupled, step):
    W, f, bounds = problem(200, n_classes, seed=n_classes)
    u, variation = run_inner_solver(W, f, bounds, 25, n_blocks, coupled, step)
    np.testing.assert_allclose(u, scipy_iterations(W, f, bounds, 25, coupled, step), atol=5e-4)
    B, w, d = incidence(W)
    np.testing.assert_allclose(variation, w @ np.abs(B @ (f / d[:, None])), rtol=1e-5)


def test_a_width_that_is_no_power_of_two_is_still_packed():
    @njit
    def add_rows(lanes, table, i, j):
        store(table, i, load(table, i, lanes) + load(table, j, lanes))

    table = np.ones((2, 112), np.float32)
    add_rows(lanes_of(table), table, 0, 1)
    assert (table[0] == 2).all()
    (assembly,) = add_rows.inspect_asm().values()
    # x86's packed and scalar additions, or ARM's.
    assert re.search(r"addps|fadd.*4s", assembly)
    assert not re.search(r"addss|fadd\s+s\d", assembly)


def test_the_inner_solver_reaches_the_minimiser_of_a_quadratic_program():
    n, c = 12, 3
    W, f, bounds = problem(n, c, seed=0)
    B, w, d = incidence(W)
    K = np.kron(B.toarray() / d, np.eye(c))
    n_u, n_t, cost = n * c, len(K), np.repeat(w, c)
    # Minimise Σ w t + ‖u − f‖² / 2 with −t ≤ K u ≤ t.
    free = np.delete(np.eye(n), bounds[0], axis=0)
    lower, upper = np.full((2, n, c), [[[-np.inf]], [[np.inf]]])
    lower[bounds[0]], upper[bounds[0]] = bounds[1:]
    reference = minimize(
        lambda x: cost @ x[n_u:] + np.sum((x[:n_u] - f.ravel()) ** 2) / 2,
        np.zeros(n_u + n_t),
        jac=lambda x: np.concatenate([x[:n_u] - f.ravel(), cost]),
        method="SLSQP",
        bounds=[*zip(lower.ravel(), upper.ravel(), strict=True), *[(None, None)] * n_t],
        constraints=[
            LinearConstraint(np.block([[K, np.eye(n_t)], [-K, np.eye(n_t)]]), lb=0),
            LinearConstraint(np.pad(np.kron(free, np.ones(c)), ((0, 0), (0, n_t))), 0, 0),
        ],
        options={"ftol": 1e-10, "maxiter": 500},
    )
    assert reference.success
    u, _ = run_inner_solver(W, f, bounds, 1500, n_blocks=3, dt=1.0)
    np.testing.assert_allclose(u.ravel(), reference.x[:n_u], atol=1e-3)


@pytest.fixture(scope="module")
def session():
    with Session(Graph.from_scipy(random_graph(30, 0), n_blocks=3).store, 2) as session:
        yield session


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    values=arrays(np.float32, (30, 2), elements=st.floats(-1e6, 1e6, width=32)),
    weights=arrays(np.int64, 30, elements=st.integers(1, 50)),
    level=st.sampled_from([0.125, 0.5, 0.9375]),
)
def test_quantiles_across_blocks_are_exact(session, values, weights, level):
    def program(team):
        field = team.shared(2, lambda block: values[block.rows])
        return quantiles(team, field, np.full(2, level), lambda block: weights[block.rows])

    found = session.run(program)
    expected = np.quantile(values, level, axis=0, weights=weights, method="inverted_cdf")
    np.testing.assert_array_equal(found.value, expected)
    np.testing.assert_array_equal(found.below, weights @ (values < expected))
    np.testing.assert_array_equal(found.above, weights @ (values > expected))
