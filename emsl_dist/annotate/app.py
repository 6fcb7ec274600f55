"""Put the page's parts together, and take them apart."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from distributed import Client

from emsl_dist.annotate.address import listen
from emsl_dist.annotate.desk import Desk
from emsl_dist.annotate.job import Job
from emsl_dist.annotate.planner import Finder, Planner
from emsl_dist.annotate.reviewer import Reviewer
from emsl_dist.annotate.routes import Routes
from emsl_dist.annotate.server import serve
from emsl_dist.project.questions import ProjectAdviser

_SECONDS_TO_FINISH = 3


@dataclass(frozen=True)
class Serving:
    """Where the page listens, the names of `proxies` before it, and the `annotator` to suggest."""

    host: str = "127.0.0.1"
    port: int = 0
    proxies: Sequence[str] = ()
    annotator: str | None = None
    seed: int = 0


@contextmanager
def open_page(job: Job, client: Client | None, serving: Serving) -> Iterator[str]:
    """Serve the job, and yield the page's address."""
    with ExitStack() as stack:
        annotator = job.person(serving.annotator or "")
        sockets, token = stack.enter_context(
            listen(job.folder, serving.host, serving.port, annotator)
        )
        desk, adviser = Desk(job), ProjectAdviser(job.rows, client, serving.seed)
        planner, reviewer = Planner(desk, adviser, serving.seed), Reviewer(desk)
        stack.callback(lambda: job.samples.close())  # those that it has by then
        for thread in planner, Finder(planner), reviewer:
            thread.start()
            stack.callback(thread.join, _SECONDS_TO_FINISH)  # a longer solve holds no answer
        stack.callback(desk.close)
        routes = Routes(desk, adviser, planner, reviewer, annotator)
        yield stack.enter_context(serve(routes, serving.host, sockets, token, serving.proxies))
