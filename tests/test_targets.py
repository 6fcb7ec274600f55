"""What marks a row of y as unlabelled, and how y lines up with the samples."""

import numpy as np
import pandas as pd
import pytest

from emsl_dist.errors import InputError
from emsl_dist.estimators.alignment import aligned
from emsl_dist.estimators.targets import encode

TRUTH = np.array([0, 1, 2, 1, 0])
KNOWN = np.array([True, True, True, False, False])
CODES = [0, 1, 2, -1, -1]


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.uint32, np.uint64])
def test_minus_one_in_an_unsigned_type(dtype):
    y = np.array(CODES).astype(dtype)
    for form in y, list(y), pd.Series(y), pd.Series(y).convert_dtypes(), np.ma.array(y):
        classes, codes = encode(form, 5)
        assert (classes.tolist(), codes.tolist()) == ([0, 1, 2], CODES)
    by_id = pd.Series(y[:4], list("abcd"))
    assert encode(aligned(by_id, list("abcde"), 5), 5)[1].tolist() == CODES
    matrix = np.array([[1, -1], [0, 1]])
    for form in matrix.astype(dtype), pd.DataFrame(matrix.astype(dtype)):
        assert encode(form, 2)[1].tolist() == matrix.tolist()


@pytest.mark.parametrize("y", [[0, 255, 0], [0, 128, 255], [3, 254, 255]])
def test_255_that_may_be_a_class_is_refused(y):
    with pytest.raises(InputError, match=r"astype\(int\)"):
        encode(np.array(y, np.uint8), 3)
    assert 255 in encode(np.array(y), 3)[0]


@pytest.mark.parametrize("truth", [TRUTH, TRUTH.astype(np.uint8), np.array(list("abcba"))])
def test_a_mask_hides_labels(truth):
    classes, codes = encode(np.ma.array(truth, mask=~KNOWN), 5)
    assert (classes.tolist(), codes.tolist()) == (truth[:3].tolist(), CODES)


def test_a_mask_hides_findings():
    y = np.ma.array([[True, False], [False, True]], mask=[[0, 1], [0, 0]])
    assert encode(y, 2)[1].tolist() == [[1, -1], [0, 1]]


def test_gaps_survive_a_conversion_to_text():
    for y in np.array(CODES, float), np.where(KNOWN, TRUTH, np.nan):
        assert encode(y.astype(str), 5)[1].tolist() == CODES


def test_an_index_that_nothing_contradicts_goes_by_position():
    y = pd.Series(TRUTH, [4, 2, 0, 1, 3])
    assert aligned(y, None, 5, np.zeros((5, 1))) is y
    assert aligned(y, list("abcde"), 5, pd.DataFrame(index=y.index)) is y
    named = pd.Series(TRUTH, pd.Index(list("vwxyz"), name="id"))
    assert aligned(named, None, 5) is named


@pytest.mark.parametrize(
    ("index", "ids", "X"),
    [
        (list("vwxyz"), list("abcde"), None),
        (list("aabcd"), list("abcde"), None),
        (range(5), list("42013"), None),
        ([4, 2, 0, 1, 3], None, pd.DataFrame(index=range(5))),
        ([1, 3], list("12345"), pd.DataFrame({"id": range(1, 6)})),
    ],
    ids=["other samples", "repeated", "shuffled ids", "shuffled y", "index or id"],
)
def test_an_index_against_the_order_is_refused(index, ids, X):
    with pytest.raises(InputError, match=r"y\.to_numpy\(\)"):
        aligned(pd.Series(0, index), ids, 5, X)
