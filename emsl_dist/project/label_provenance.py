"""What separate tables of labels show of where their labels came from."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from emsl_dist.checking.review import Provenance
from emsl_dist.errors import InputError
from emsl_dist.io.tables import open_table


def provenance_of_files(paths: Sequence[str]) -> Provenance:
    """Return `chosen` if a table came from `emsl suggest` or from the labelling page."""
    return Provenance(chosen=any(_is_suggested(path) or _is_the_pages(path) for path in paths))


def _is_suggested(path: str) -> bool:
    with suppress(InputError):  # labels may also come in forms that are no tables
        headers = open_table(path).headers()
        return any(None not in (each.find("guess"), each.find("confidence")) for each in headers)
    return False


def _is_the_pages(path: str) -> bool:
    return Path(f"{Path(path).expanduser().resolve()}.annotate").is_dir()
