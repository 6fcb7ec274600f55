"""Neither samples nor columns go by position while a name says otherwise."""

import numpy as np
import pandas as pd
import pytest

from emsl_dist import InputError, build_graph
from emsl_dist.cli.main import main
from emsl_dist.graph.reading import open_source
from emsl_dist.io.rows import describe_table
from emsl_dist.io.texts import read_texts

TRUTH = np.arange(60) % 3
X = np.random.default_rng(0).normal(size=(60, 3)) + 9 * np.eye(3)[TRUTH]
FRAME = pd.DataFrame(X, columns=list("abc"))
NUMBERS = [str(row) for row in range(1, 61)]
pytestmark = pytest.mark.filterwarnings("ignore:.*left out")


def test_the_labels_id_column_names_the_features_too(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FRAME.assign(Case=NUMBERS).to_csv("f.csv", index=False)
    pd.DataFrame({"Case": NUMBERS, "label": TRUTH})[:9].to_csv("l.csv", index=False)
    command = "run f.csv l.csv -o p.csv --id-column Case --method lgc"
    assert main(command.split()) == 0
    found = pd.read_csv("p.csv", dtype={"id": str})
    assert (found["id"].tolist(), found["label"].tolist()) == (NUMBERS, TRUTH.tolist())


@pytest.mark.parametrize("name", ["Ticket ID", "ticket_id", "TicketId", "No."])
def test_numbers_that_may_be_ids_are_not_passed_over(tmp_path, name):
    table = FRAME.assign(**{name: np.arange(1, 61)}, text="late")
    table.to_csv(tmp_path / "t.csv", index=False)
    table.to_parquet(tmp_path / "t.parquet")
    for source in table, *tmp_path.iterdir():
        for reader in open_source, read_texts, describe_table:
            with pytest.raises(InputError, match=f"id-column '{name}', or .*id-column none"):
                reader(source)
        features, ids = open_source(source, name)
        assert (features.column_names, ids.tolist()) == (["a", "b", "c"], NUMBERS)
        assert open_source(source, "none", columns="a,b,c")[1] is None
        assert read_texts(source, likely_id=name).index.tolist() == NUMBERS
        assert read_texts(source, id_column="none").index[0] == "0"


def test_what_cannot_contradict_row_numbers_is_no_obstacle(tmp_path):
    FRAME.assign(row_id=range(60), store_id=TRUTH).to_csv(tmp_path / "t.csv", index=False)
    features, ids = open_source(tmp_path / "t.csv")
    assert features.column_names == ["a", "b", "c", "store_id"]
    assert ids.tolist() == [str(row) for row in range(60)]


def test_a_first_column_that_counts_from_one_may_be_ids(tmp_path):
    FRAME.set_axis(NUMBERS).rename_axis("Case").to_csv(tmp_path / "t.csv")
    with pytest.raises(InputError, match="--feature-id-column 'Case'"):
        open_source(tmp_path / "t.csv")


def test_partitions_without_ids_are_refused(tmp_path):
    table = FRAME.assign(label=TRUTH)
    table.to_parquet(tmp_path / "t", partition_cols=["label"], index=False)
    with pytest.raises(InputError, match="--feature-id-column none"):
        open_source(tmp_path / "t")
    values = open_source(tmp_path / "t", "none")[0].array
    np.testing.assert_array_equal(values, X[np.argsort(TRUTH, kind="stable")])


def test_new_samples_with_a_renamed_column_are_refused(tmp_path):
    store = build_graph(FRAME).store
    renamed = FRAME[["c", "a", "b"]].rename(columns={"a": "a2"})
    renamed.to_csv(tmp_path / "new.csv", index=False)
    for source in renamed, tmp_path / "new.csv":
        with pytest.raises(InputError, match="has no column 'a'"):
            open_source(source, like=store)
    for source in X, FRAME[["c", "a", "b"]], pd.DataFrame({"vector": list(X)}):
        np.testing.assert_array_equal(open_source(source, like=store)[0].array, X)


@pytest.mark.parametrize("header", ["source,target\n", "Src,Dst\n", "# From To\n", ""])
def test_a_list_of_edges_is_no_features(tmp_path, header):
    sign = " " if "#" in header else ","
    edges = "".join(f"{row % 7 + 3}{sign}{row * 5 % 11}\n" for row in range(30))
    (tmp_path / "edges.csv").write_text(header + edges)
    with pytest.raises(InputError, match=r"list of edges.*--edges"):
        open_source(tmp_path / "edges.csv")


def test_a_header_of_numbers(tmp_path):
    spectra = FRAME.set_axis([400, 410, 420], axis=1).mul([1, 0, 1]).abs().set_axis(NUMBERS)
    spectra.rename_axis("id").to_csv(tmp_path / "x.csv")
    assert open_source(tmp_path / "x.csv")[0].n_rows == 60
    spectra.to_csv(tmp_path / "x.csv", index=False)
    with pytest.raises(InputError, match="line 1: may be the header or the first sample"):
        open_source(tmp_path / "x.csv")
    pd.DataFrame(X[:, :1]).to_csv(tmp_path / "x.csv", index=False)
    np.testing.assert_allclose(open_source(tmp_path / "x.csv")[0].array, X[:, :1])


def test_a_first_sample_with_gaps_is_no_header(tmp_path):
    (tmp_path / "x.csv").write_text("NA,NA,1.5\n2,4,0.5\n2,4,0.5\n")
    values = open_source(tmp_path / "x.csv", impute="mean")[0].array
    np.testing.assert_array_equal(values, [[2, 4, 1.5], [2, 4, 0.5], [2, 4, 0.5]])


def test_two_embeddings_or_named_columns_of_an_array_are_refused():
    table = pd.DataFrame({"title": list(np.tile(X, 2)), "body": list(np.tile(X, 3))})
    with pytest.raises(InputError, match=r"'title', 'body'.*--feature-columns"):
        open_source(table)
    assert open_source(table, columns="title,body")[0].n_columns == 15
    with pytest.raises(InputError, match="have no names"):
        open_source(X, columns="a")
