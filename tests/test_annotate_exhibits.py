"""The page shows a sample's own text or picture, or refuses."""

import numpy as np
import pandas as pd
import pytest

from emsl_dist.annotate.files.exhibits import with_images, with_texts
from emsl_dist.errors import InputError


def shown(tmp_path, graph_ids, n_texts, text_ids=None):
    columns = {"text": [f"text {row}" for row in range(n_texts)]}
    pd.DataFrame(columns | ({"id": text_ids} if text_ids else {})).to_csv(
        tmp_path / "t.csv", index=False
    )
    ids = graph_ids and np.array(graph_ids).astype(np.dtypes.StringDType())
    samples = with_texts(ids, 3, str(tmp_path / "t.csv"), None, None)
    return [samples.describe(row)["text"] or None for row in range(3)]


@pytest.mark.parametrize(
    ("graph_ids", "n_texts", "text_ids", "rows"),
    [
        (None, 3, None, [0, 1, 2]),
        (None, 2, [2, 0], [1, None, 0]),
        ([0, 2, 3], 5, None, [0, 2, 3]),
        ([0, 1, 2], 4, [3, 2, 1, 0], [3, 2, 1]),
    ],
)
def test_texts_that_fit(tmp_path, graph_ids, n_texts, text_ids, rows):
    expected = [None if row is None else f"text {row}" for row in rows]
    assert shown(tmp_path, graph_ids, n_texts, text_ids) == expected


@pytest.mark.parametrize(
    ("graph_ids", "n_texts", "text_ids", "cause"),
    [
        (None, 2, None, "row numbers cannot match"),
        (None, 4, None, "row numbers cannot match"),
        ([0, 1, 2], 4, None, "row numbers cannot match"),
        ([1, 2, 3], 3, None, "row numbers cannot match"),
        (None, 3, [1, 2, 3], "has other ids"),
        ([1, 2, 3], 3, [1, 2, 2], "share the id"),
    ],
)
def test_texts_that_do_not_fit(tmp_path, graph_ids, n_texts, text_ids, cause):
    with pytest.raises(InputError, match=cause):
        shown(tmp_path, graph_ids, n_texts, text_ids)


def test_an_array_with_more_images_fits_only_if_those_are_unreadable(tmp_path):
    images = np.full((4, 5, 5), 0.5)
    np.save(tmp_path / "x.npy", images)
    with pytest.raises(InputError, match="row numbers cannot match"):
        with_images(None, 3, [str(tmp_path / "x.npy")])
    images[3] = np.nan
    np.save(tmp_path / "x.npy", images)
    assert with_images(None, 3, [str(tmp_path / "x.npy")]).describe(2)["image"]
