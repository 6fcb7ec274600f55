"""Put the page's parts together, and take them apart."""

import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from distributed import Client

from emsl_dist.annotate.assignment import Assignment
from emsl_dist.annotate.desk import Desk
from emsl_dist.annotate.exhibits import Exhibits
from emsl_dist.annotate.planner import Planner
from emsl_dist.annotate.reviewer import Reviewer
from emsl_dist.annotate.routes import Routes
from emsl_dist.annotate.server import serve
from emsl_dist.graph.graph import Graph

_SECONDS_TO_FINISH = 3


@contextmanager
def open_page(
    graph: Graph,
    job: Assignment,
    samples: Exhibits,
    client: Client | None,
    write_predictions: Callable[[], str],
    host: str,
    sockets: list[socket.socket],
    seed: int,
) -> Iterator[str]:
    """Gives the page's address. `write_predictions` returns what to tell the person."""
    desk = Desk(job)
    planner = Planner(desk, graph, client, seed)
    reviewer = Reviewer(desk, graph, client, write_predictions)
    planner.start()
    reviewer.start()
    try:
        with serve(Routes(desk, planner, reviewer, samples), host, sockets) as address:
            yield address
    finally:
        desk.close()
        for thread in (planner, reviewer):
            thread.join(_SECONDS_TO_FINISH)  # a solve that takes longer holds no answer
