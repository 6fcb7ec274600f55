"""A thread that works for the desk, and outlives the failure of any one round."""

import logging
import threading
from abc import ABC, abstractmethod

from emsl_dist.annotate.desk import Desk
from emsl_dist.errors import ClusterError, InputError

_SECONDS_BEFORE_RETRY = 5
logger = logging.getLogger("emsl_dist")


class Background(threading.Thread, ABC):
    """Calls `work` whenever it `is_due`. `failure` says what went wrong the last time, if any."""

    def __init__(self, desk: Desk) -> None:
        super().__init__(daemon=True)
        self.desk = desk
        self.failure = ""

    @abstractmethod
    def is_due(self) -> bool:
        """Return whether there is work. The desk's lock is held."""

    @abstractmethod
    def work(self) -> None: ...

    def run(self) -> None:
        desk = self.desk
        while True:
            with desk.changed:
                # Leases and pauses run out with no notice.
                while not (desk.is_closed or self.is_due()):
                    desk.changed.wait(1)
                if desk.is_closed:
                    return
            try:
                self.work()
                self.failure = ""
            except Exception as error:
                if desk.is_closed:
                    return
                failure = str(error) or type(error).__name__
                if failure != self.failure:
                    is_expected = isinstance(error, InputError | ClusterError | OSError)
                    logger.warning("%s", failure, exc_info=not is_expected)
                self.failure = failure
                with desk.changed:
                    desk.changed.wait_for(lambda: desk.is_closed, _SECONDS_BEFORE_RETRY)
