"""Progress bars on stderr, shown when the `emsl_dist` logger is enabled for INFO."""

import logging
import sys

from tqdm.auto import tqdm

logger = logging.getLogger("emsl_dist")


def progress(description: str, total: int | None, unit: str = "it") -> tqdm:
    """A bar to use as a context manager. One with no description stays hidden."""
    return tqdm(
        desc=description,
        total=total,
        unit=unit,
        disable=not (description and logger.isEnabledFor(logging.INFO)),
        # A log file keeps every redraw.
        mininterval=0.1 if sys.stderr.isatty() else 10,
    )
