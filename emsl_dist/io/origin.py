"""What features say of the model that made them, and whether two sets of them may be mixed."""

from collections.abc import Mapping
from typing import Any

ORIGIN_KEYS = (
    "model",
    "model_version",
    "model_checksum",
    "model_settings",
    "n_stretched",
    "n_chunked",
    "n_truncated",
)


def origin_mismatch(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> str | None:
    """Return a clause that says how `theirs` was embedded differently from `ours`, or None."""
    shared = ours.keys() & theirs.keys()
    # A model's folder is the same model wherever it has been copied to.
    model = ["model_checksum"] if "model_checksum" in shared else ["model", "model_version"]
    for key in (*model, "model_settings"):
        if key in shared and ours[key] != theirs[key]:
            return f"its {key} is {theirs[key]!r}, and theirs is {ours[key]!r}"
    for new, old in (ours, theirs), (theirs, ours):
        if new.get("n_stretched") and "model" in old and "n_stretched" not in old:
            return (
                "one has pictures of more than 8 bits that were stretched to their own range, and "
                "the other is from a release that did not stretch them (embed that one again)"
            )
        # A graph of such a release does not say whether any of its texts was cut short.
        was_cut = "model" in old and "n_chunked" not in old and old.get("n_truncated", 1)
        if new.get("n_chunked") and was_cut:
            return (
                "one has long texts that were read whole, and the other is from a release that "
                "read only their start (run its `emsl embed` again and build its graph again; for "
                "a project, run `emsl init PROJECT --update`)"
            )
    return None
