"""`emsl predict` for a graph store that holds a solution."""

import numpy as np

from emsl_dist.graph.compatibility import check_compatible
from emsl_dist.graph.source import Source
from emsl_dist.io.files import locate
from emsl_dist.io.records import check_predictions_output
from emsl_dist.prediction import predict_columns
from emsl_dist.project.connection import Connect
from emsl_dist.project.layout import TableLayout
from emsl_dist.project.predict import Run, facts_of, write_new
from emsl_dist.runtime.preflight import preflight
from emsl_dist.steps.write import layout_for
from emsl_dist.store.graph_store import GraphStore
from emsl_dist.store.solution import Solution


def predict(
    store: GraphStore,
    solution_name: str,
    features: tuple[Source, np.ndarray | None],
    output: str,
    layout: TableLayout,
    connect: Connect,
) -> None:
    """Write the predictions of a stored solution for some features and their ids."""
    source, ids = features
    check_compatible(store, source)
    solution = Solution.open(store, solution_name)
    check_predictions_output(output, [source.name])
    wanted = layout_for(layout.for_ids(ids), solution.top)
    with connect() as client:
        if client:
            preflight(client, [solution.manifest])
        batches = predict_columns(store, solution, source, ids, client, wanted)
        write_new(output, batches, Run(facts_of(solution)), {"features": locate(source.name)})
