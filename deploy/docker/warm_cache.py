"""Run each compiled kernel once, so that numba's disk cache holds it."""

import numpy as np

from emsl_dist import EMS1L, ActiveLearner, AutoLabeller, build_graph

features = np.random.default_rng(0).normal(size=(3000, 64))
for knn in ("exact", "nndescent"):
    graph = build_graph(features, knn=knn, n_blocks=2)
# Kernels are compiled for each width of row. These cover up to 32 classes.
for n_classes in (2, 4, 8, 16, 32):
    labels = np.full(len(features), -1)
    labels[:64] = np.arange(64) % n_classes
    for model in AutoLabeller(), EMS1L():
        model.fit(graph, labels).predict(features[:10])
    learner = ActiveLearner(graph, labels)
    learner.teach(learner.query(2), [0, 1])
