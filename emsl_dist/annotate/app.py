"""Put the page's parts together, and take them apart."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager

from distributed import Client

from emsl_dist.annotate.desk import Desk
from emsl_dist.annotate.job import Job
from emsl_dist.annotate.planner import Planner
from emsl_dist.annotate.reviewer import Reviewer
from emsl_dist.annotate.routes import Routes
from emsl_dist.annotate.server import serve

_SECONDS_TO_FINISH = 3


@contextmanager
def open_page(
    job: Job, client: Client | None, host: str, sockets: list[socket.socket], seed: int = 0
) -> Iterator[str]:
    """Serve the job on these sockets, and yield the page's address."""
    desk = Desk(job)
    planner, reviewer = Planner(desk, client, seed), Reviewer(desk, client)
    planner.start()
    reviewer.start()
    try:
        with serve(Routes(desk, planner, reviewer), host, sockets) as address:
            yield address
    finally:
        desk.close()
        for thread in (planner, reviewer):
            thread.join(_SECONDS_TO_FINISH)  # a solve that takes longer holds no answer
