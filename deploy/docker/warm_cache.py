"""Run each compiled kernel once, so that numba's disk cache holds it."""

import numpy as np

from emsl_dist import EMS1L, LGC, ActiveLearner, build_graph

features = np.random.default_rng(0).normal(size=(3000, 64))
labels = np.full(len(features), -1)
labels[:10] = np.arange(10) % 2
for knn in ("exact", "nndescent"):
    graph = build_graph(features, knn=knn, n_blocks=2)
for model in (EMS1L(), LGC()):
    model.fit(graph, labels).predict(features[:10])
ActiveLearner(graph, labels).query(2)
