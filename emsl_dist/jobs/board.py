"""The state of jobs, kept in the scheduler's metadata for as long as the scheduler lives."""

import dataclasses
from contextlib import suppress
from dataclasses import dataclass, field

from distributed import Client, Future

from emsl_dist.errors import InputError
from emsl_dist.progress import Stage

_JOBS, _CANCELLED, _STAGES = "emsl-jobs", "emsl-cancelled", "emsl-stages"
INTERRUPTED = 130


@dataclass
class Job:
    """An `emsl` command line and how far it has got. `log` holds the last of `n_lines` lines."""

    id: str
    arguments: list[str]
    folder: str
    submitted: str
    state: str = "queued"
    worker: str | None = None
    attempts: int = 0
    exit_status: int | None = None
    log: list[str] = field(default_factory=list)
    n_lines: int = 0
    progress: str = ""  # a line of the log that is not finished yet

    @property
    def has_ended(self) -> bool:
        return self.exit_status is not None

    def note(self, line: str) -> None:
        self.log = [*self.log[-199:], line[:2000]]
        self.n_lines += 1


class JobBoard:
    def __init__(self, client: Client) -> None:
        self.client = client

    def all(self) -> list[Job]:
        return [Job(**fields) for fields in self.client.get_metadata(_JOBS, {}).values()]

    def get(self, job_id: str) -> Job:
        fields = self.client.get_metadata([_JOBS, job_id], None)
        if not fields:
            raise InputError(
                f"The scheduler knows no job {job_id!r}. `emsl status` lists its jobs."
            )
        return Job(**fields)

    def save(self, job: Job) -> None:
        self.client.set_metadata([_JOBS, job.id], dataclasses.asdict(job))

    def stage(self, job: Job) -> Stage | None:
        """Return the last stage that the job's command reported, or None."""
        fields = self.client.get_metadata([_STAGES, job.id], None)
        return Stage(*fields) if fields and job.state != "finished" else None

    def save_stage(self, job_id: str, stage: Stage) -> None:
        self.client.set_metadata([_STAGES, job_id], list(stage))

    def hold(self, job: Job, task: Future) -> None:
        """Publish the job's future, so that Dask keeps it after this client disconnects."""
        self.client.publish_dataset(task, name=_dataset(job))

    def task(self, job: Job) -> Future | None:
        return self.client.get_dataset(_dataset(job), None)

    def end(self, job: Job, exit_status: int) -> None:
        job.state = {0: "finished", INTERRUPTED: "cancelled"}.get(exit_status, "failed")
        job.exit_status, job.progress = exit_status, ""
        self.save(job)
        with suppress(KeyError):
            self.client.unpublish_dataset(_dataset(job))

    def ask_to_stop(self, job: Job) -> None:
        self.client.set_metadata([_CANCELLED, job.id], True)

    def should_stop(self, job: Job) -> bool:
        return self.client.get_metadata([_CANCELLED, job.id], False)


def _dataset(job: Job) -> str:
    return f"emsl-job-{job.id}"
