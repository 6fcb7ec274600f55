from dataclasses import astuple

import numpy as np

from emsl_dist.bench.cost_model import CostModel
from emsl_dist.bench.measure import Measurement


def test_the_fit_recovers_known_costs():
    def run(workers, rows):
        halo, compute = 9 * rows * (workers - 1), 5e-9 * 7 * rows / workers
        iteration = compute + 2e-9 * halo / workers + 3e-4 * (workers - 1)
        graph = 1.5 + 4e-5 * rows / workers
        return Measurement(
            workers, workers, False, rows, 7 * rows, graph, 1, iteration, compute, 0, 0, halo, 1, 1
        )

    model = CostModel.fit([run(w, rows) for w in (1, 2, 4) for rows in (10**5, 10**6)])
    np.testing.assert_allclose(astuple(model), [1.5, 4e-5, 5e-9, 2e-9, 3e-4], rtol=1e-6)
    for pair in model.check(run(16, 10**7)).values():
        np.testing.assert_allclose(pair["predicted"], pair["measured"], rtol=1e-6)
