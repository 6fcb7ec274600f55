"""`Project`: one labelling job, from raw data to a checked table."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Self

import pandas as pd
import pyarrow as pa

from emsl_dist.checking.audit.pooled import Certification
from emsl_dist.checking.origin import open_predictions
from emsl_dist.checking.review import Review
from emsl_dist.checking.review.output import check_outputs, write_review_page
from emsl_dist.graph.graph import Graph
from emsl_dist.io.files import PathLike, check_output
from emsl_dist.io.label_options import LabelOptions
from emsl_dist.io.output import write_table
from emsl_dist.io.records import check_predictions_output
from emsl_dist.portable.drift import Drift
from emsl_dist.project import audit as auditing
from emsl_dist.project import building, importing
from emsl_dist.project.answer_tables import history_columns, label_columns
from emsl_dist.project.connection import Connect, connect_to
from emsl_dist.project.data import as_paths
from emsl_dist.project.estimate import Accuracy, announce, estimate
from emsl_dist.project.evaluate import Evaluation, evaluate
from emsl_dist.project.export import export
from emsl_dist.project.fit import current_fit
from emsl_dist.project.folder import Folder, Rows
from emsl_dist.project.hints import ImportedHints, import_hints
from emsl_dist.project.labelling import FitOptions
from emsl_dist.project.layout import TableLayout
from emsl_dist.project.manifest import Setup
from emsl_dist.project.names import setup_for_names
from emsl_dist.project.predict import predicting, write_new
from emsl_dist.project.review import current_review, write_doubtful
from emsl_dist.project.samples import image_finder, text_finder
from emsl_dist.project.status import Status, status
from emsl_dist.project.suggest import (
    Asking,
    Tasks,
    ask_project,
    check_questions_output,
    write_suggestions,
)
from emsl_dist.project.versions import current_rows

if TYPE_CHECKING:
    from distributed import Client


class Project:
    """A folder that holds one labelling job, and knows what each part was made from.

    Get one from `Project.create` or `Project.open`. Every call reads the folder as it is then, so
    commands, the page and notebooks can share a project. A method that returns a data frame has a
    twin, `write_...`, that streams the same table to a file. In both, the data's own columns follow
    the project's, and ids are text.

    Parameters
    ----------
    folder, connect, device : object
        Set by `create` and `open`. Do not call the class itself.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from emsl_dist import Project
    >>> iris = load_iris(as_frame=True)
    >>> project = Project.create("iris.emsl", iris.data)
    >>> questions = project.suggest(15)
    >>> answers = iris.target_names[iris.target[questions["id"].astype(int)]]
    >>> project.add_labels(questions.assign(label=answers), annotator="first").n_new
    15
    >>> project.predictions()["label"][[0, 149]].tolist()
    ['setosa', 'virginica']
    """

    def __init__(self, folder: Folder, connect: Connect, device: str = "auto") -> None:
        self.folder, self.connect, self.device = folder, connect, device

    @classmethod
    def create(
        cls,
        path: PathLike,
        data: Any = None,
        *,
        edges: Any = None,
        classes: Any = None,
        multilabel: bool | None = None,
        storage: PathLike | None = None,
        update: bool = False,
        client: "Client | Connect | None" = None,
        device: str = "auto",
        **options: Any,
    ) -> Self:
        """Make a project: embed the data if it must be, and build its graph.

        The same call again resumes an interrupted one, and otherwise only opens the project.

        Parameters
        ----------
        path : path
            A new or empty folder, on a disk.
        data : path, list of paths, data frame or array of shape (n_samples, n_features)
            A table, features or images. A partly filled column `label` is imported.
        edges : path, data frame or sparse matrix, optional
            Your own graph, in place of nearest neighbours: a table of `source,target` and perhaps
            `weight`. With it, `data` may be left out.
        classes : list, dict, path or data frame, optional
            The classes' names, a mapping from names to descriptions, or a table of
            `label,description`.
        multilabel : bool, optional
            Whether a sample may have several labels. By default the labels tell.
        storage : path or URL, optional
            Where to keep the features, the graph and the fits. Workers must reach it.
        update : bool, default=False
            Read the data again, or take this `data` or these options in its place. Only what has
            changed is embedded, and the answers are kept.
        client : distributed.Client, optional
            Where to run. By default it is the current Dask client, or else threads.
        device : str, default="auto"
            Where to embed: "auto", "cpu", "cuda", "cuda:N" or "mps".
        **options : dict
            The options of `emsl init`. For any data: `id_column` and `feature_columns`. For texts
            and images: `text_columns`, `model`, `prefix`, `size`, `key`, `network` and `precision`.
            For features: `impute`. For the graph, those of `build_graph`. For a table: `delimiter`,
            `encoding` and `quoting`. For its own labels: `label_column`, `unlabelled`,
            `keep_labels`, `separator`, `case_sensitive`, `group_column` and `no_groups`.

        Returns
        -------
        Project
            The project, with its graph built.
        """
        project, setup = cls(Folder(path), connect_to(client), device), Setup.of(options)
        described = {} if classes is None else importing.read_classes(classes)
        setup = setup_for_names(project.folder, data, setup, described)
        place = None if storage is None else os.fspath(storage)
        building.begin(project.folder, data, setup, place, edges)
        importing.declare(project.folder, described, multilabel)
        building.initialise(project.folder, data, setup, update, project.connect, device, edges)
        return project

    @classmethod
    def open(
        cls, path: PathLike, client: "Client | Connect | None" = None, device: str = "auto"
    ) -> Self:
        """Open an existing project.

        Parameters
        ----------
        path : path
            Its folder.
        client : distributed.Client, optional
            Where to run. By default it is the current Dask client, or else threads.
        device : str, default="auto"
            Where to embed: "auto", "cpu", "cuda", "cuda:N" or "mps".

        Returns
        -------
        Project
            The project.
        """
        folder = Folder(path)
        folder.manifest()
        return cls(folder, connect_to(client), device)

    def rows(self) -> Rows:
        """Return the samples as they are now, or refuse if their data has changed.

        Returns
        -------
        Rows
            Their `count`, their `ids`, the data's own `columns` and the graph's `store`.
        """
        rows = current_rows(self.folder)
        rows.check_data()
        return rows

    @property
    def graph(self) -> Graph:
        """The graph of the samples, for the estimators."""
        return Graph(self.rows().store)

    def info(self) -> Status:
        """Say where the job stands and what to do next.

        Returns
        -------
        Status
            It prints as `emsl info` does, and its `figures` are plain JSON.
        """
        return status(self.folder)

    def append(self, data: Any) -> int:
        """Add more samples. Only those that are new are embedded.

        Parameters
        ----------
        data : path, data frame, array or list
            Raw data of the same kind as the project's. To a project of texts, a list is texts.
            It may also be one of the project's files that has grown.

        Returns
        -------
        int
            How many samples were new.
        """
        return building.append(self.folder, data, self.connect, self.device)

    def add_labels(
        self, labels: Any, annotator: str | None = None, **reading: Any
    ) -> importing.Imported:
        """Put answers into the log. The same table again changes nothing.

        Parameters
        ----------
        labels : path, data frame, Series or dict by id, or a list of these
            A table of `id,label`. A column `annotator` says who gave each answer.
        annotator : str, optional
            Who gave the others. A named answer is a vote, and replaces only that person's earlier
            one. An answer with no name replaces all earlier ones.
        **reading : dict
            How to read the tables, such as `id_column`, `label_column`, `skip_unknown`, `only` and
            `unlabelled`. With `later_wins`, named answers also replace all others.

        Returns
        -------
        Imported
            The counts `n_new`, `n_changed`, `n_known` and `n_disputed`.
        """
        options = LabelOptions(**reading)
        sheets = importing.read_sheets(self.rows(), _as_list(labels), annotator or None, options)
        return importing.import_sheets(self.folder, sheets, options)

    def add_hints(
        self, hints: Any, name: str | None = None, *, replace: bool = False, **reading: Any
    ) -> ImportedHints:
        """Take in the guesses of rules or models. The same table again changes nothing.

        Parameters
        ----------
        hints : path, data frame, Series or dict by id, or a list of these
            A table of `id` with `label` or with `score_<class>` columns. An empty cell abstains.
        name : str, optional
            The name of the rule or model, where no column `annotator` gives it.
        replace : bool, default=False
            Drop all earlier guesses of these hints. By default only the same samples' are dropped.
        **reading : dict
            How to read the tables: `id_column`, `label_column`, `skip_unknown` and `unlabelled`.

        Returns
        -------
        ImportedHints
            The counts `n_guesses` and `n_known`, and the hints' `names`.
        """
        options = LabelOptions(**reading)
        with self._turn() as rows:
            return import_hints(rows, _as_list(hints), name or None, replace, options)

    def withdraw(self, ids: Iterable[Any], annotator: str | None = None) -> None:
        """Take back the answers for some samples. The log keeps a record of them.

        Parameters
        ----------
        ids : iterable of str
            The samples.
        annotator : str, optional
            Take back only this person's answers. By default, everybody's are.
        """
        samples = [ids] if isinstance(ids, str) else list(map(str, ids))
        importing.withdraw(self.rows(), samples, annotator)

    def labels(self) -> pd.DataFrame:
        """Return the current label of each answered sample.

        Returns
        -------
        DataFrame
            The columns `id`, `label`, `annotator`, `how` and `time`. Where several people vote, the
            label is their consensus, and its `probability` follows.
        """
        return _frame([label_columns(current_rows(self.folder), self.connect)])

    def history(self) -> pd.DataFrame:
        """Return the log of answers.

        Returns
        -------
        DataFrame
            A row for every answer, correction and withdrawal, oldest first.
        """
        return _frame([history_columns(self.folder)])

    def write_labels(self, output: PathLike, history: bool = False) -> None:
        """Write the table of `labels`. This works even if the data has changed.

        Parameters
        ----------
        output : path or URL
            The table to write: CSV, TSV, Parquet or Excel, by its extension.
        history : bool, default=False
            Write the table of `history` instead.
        """
        check_output(output)
        if history:
            write_table(output, history_columns(self.folder))
        else:
            write_table(output, label_columns(current_rows(self.folder), self.connect))

    def suggest(
        self, n: int = 20, find: str | None = None, like: str | None = None, **asking: Any
    ) -> pd.DataFrame:
        """Return the samples to label next. One in ten is drawn at random, except in a search.

        Parameters
        ----------
        n : int, default=20
            How many samples to ask about.
        find : str, optional
            A class. Ask about the samples that are likeliest to be of it, going by its examples
            and its description.
        like : str, optional
            A text. Ask about the samples nearest to it in meaning. With `find`, it describes
            that class.
        **asking : dict
            `strategy`, `candidates` and `seed`, as for `emsl suggest`.

        Returns
        -------
        DataFrame of n rows
            `id`, `guess`, `confidence`, an empty `label`, and the data's columns. `attrs["note"]`
            is empty until further asking is unlikely to find more of the class.
        """
        wanted = Asking(n, find=find, like=like, **asking)
        with self._turn() as rows:
            columns, note = ask_project(rows, wanted, self.connect)
        frame = _frame([columns])
        frame.attrs["note"] = note
        return frame

    def write_suggestions(
        self,
        output: PathLike,
        n: int = 20,
        classes: Sequence[str] = (),
        image_url: str | None = None,
        **asking: Any,
    ) -> None:
        """Write the table of `suggest`, or tasks for Label Studio.

        Parameters
        ----------
        output : path or URL
            The table to write: CSV, TSV, Parquet or Excel, by its extension.
            A `.json` file gets the tasks.
        n : int, default=20
            How many samples to ask about.
        classes : sequence of str, optional
            More classes for Label Studio to offer.
        image_url : str, optional
            What Label Studio puts before a picture's id to fetch it.
        **asking : dict
            The other parameters of `suggest`.
        """
        output = os.fspath(output)
        check_questions_output(output, [], bool(classes or image_url))
        with self._turn() as rows:
            tasks = Tasks(classes, image_url)
            write_suggestions(rows, Asking(n, **asking), output, tasks, self.connect)

    def predictions(
        self, *, top: int | None = None, restart: bool = False, **options: Any
    ) -> pd.DataFrame:
        """Label every sample. This fits the project, unless its last fit is current.

        Parameters
        ----------
        top : int, optional
            Give each row's best few classes, in place of a score for every class.
        restart : bool, default=False
            Fit even if the last fit is current. The new fit also sees its audit's answers.
        **options : dict
            `method`, `sensitivity`, `reject_novel` and `class_prior`, as for `emsl propagate`.
            `audit` and `predict` go on with those of the latest fit.

        Returns
        -------
        DataFrame
            A row for each sample, with `id`, `label`, `confidence` and `score_<class>` columns.
        """
        with self._turn() as rows:
            fit = current_fit(rows, FitOptions(**options), self.connect, restart)
            announce(rows)
            return _frame(fit.table(TableLayout(top)))

    def write_predictions(
        self,
        output: PathLike,
        *,
        top: int | None = None,
        keep_integers: bool = False,
        restart: bool = False,
        **options: Any,
    ) -> None:
        """Write the table of `predictions`.

        Parameters
        ----------
        output : path or URL
            The table to write: CSV, TSV, Parquet or Excel, by its extension.
        keep_integers : bool, default=False
            In Parquet and Excel, write ids and classes that are whole numbers as integers.
        top, restart, **options : optional
            As for `predictions`.
        """
        layout = TableLayout(top, keep_integers)
        check_predictions_output(output)
        with self._turn() as rows:
            fit = current_fit(rows, FitOptions(**options), self.connect, restart)
            fit.write(output, fit.table(layout))
            announce(rows)

    def predict(self, data: Any, *, top: int | None = None) -> pd.DataFrame:
        """Label new samples, without adding them to the project.

        Parameters
        ----------
        data : path, data frame, array or list
            Raw data of the same kind as the project's. To a project of texts, a list is texts.
        top : int, optional
            Give each row's best few classes, in place of a score for every class.

        Returns
        -------
        DataFrame
            A row for each sample, with `id`, `label`, `confidence` and `novel`, and after a
            `certify` also `accepted`.
        """
        layout = TableLayout(top)
        with (
            self._turn() as rows,
            predicting(rows, data, layout, self.connect, self.device) as made,
        ):
            batches, _ = made
            return _frame(batches)

    def write_predicted(
        self, data: Any, output: PathLike, *, top: int | None = None, keep_integers: bool = False
    ) -> Drift | None:
        """Write the table of `predict`.

        Parameters
        ----------
        data : path, data frame, array or list
            Raw data of the same kind as the project's. To a project of texts, a list is texts.
        output : path or URL
            The table to write: CSV, TSV, Parquet or Excel, by its extension.
        top : int, optional
            Give each row's best few classes, in place of a score for every class.
        keep_integers : bool, default=False
            In Parquet and Excel, write ids and classes that are whole numbers as integers.

        Returns
        -------
        Drift or None
            How the data differs from the project's: `is_drift`, `figures` and `lines`. It is None
            if the project is too small to tell.
        """
        check_predictions_output(output)
        layout = TableLayout(top, keep_integers)
        with (
            self._turn() as rows,
            predicting(rows, data, layout, self.connect, self.device) as made,
        ):
            return write_new(output, *made, {"project": str(self.folder.path)})

    def export(self, output: PathLike, *, bundle: bool = False) -> dict[str, Any]:
        """Write a model that `Predictor` loads, and that needs neither the project nor its graph.

        Parameters
        ----------
        output : path
            A new folder, or that of an earlier model.
        bundle : bool, default=False
            Include the embedder's weights, for a machine with no network.

        Returns
        -------
        dict
            The figures of the model card, as plain JSON.
        """
        with self._turn() as rows:
            return export(rows, output, bundle, self.connect)

    def estimate(self) -> Accuracy:
        """Say how many of the latest fit's predictions are right, without fitting.

        The figure rests on the questions that `suggest`, the page and `audit` asked at random.

        Returns
        -------
        Accuracy
            Its `value`, the 95 % interval from `low` to `high`, and a `sentence` that names the
            fit. The figures are None until 10 random questions are answered.
        """
        return estimate(self.rows())

    def review(self) -> Review:
        """Judge the fit and the answers, with no truth.

        Returns
        -------
        Review
            The estimated accuracy, the doubtful labels and the groups of no known class.
        """
        with self._turn() as rows:
            return current_review(rows, self.connect)

    def write_review(self, page: str | None = None, doubtful: str | None = None) -> Review:
        """Write the result of `review`.

        Parameters
        ----------
        page : path, optional
            An HTML file for the report.
        doubtful : path, optional
            A table for the doubtful labels, to correct and import.

        Returns
        -------
        Review
            The same as `review`.
        """
        check_outputs(page, doubtful)
        with self._turn() as rows:
            finders = (image_finder(rows), text_finder(rows)) if page else (None, None)
            figures = current_review(rows, self.connect)
            if doubtful:
                write_doubtful(rows, figures, doubtful)
            if page:
                write_review_page(page, self.folder.path.name, figures, *finders)
        return figures

    def audit(
        self,
        n: int = 300,
        *,
        of_class: str | None = None,
        seed: int = 0,
        groups: Any = None,
        **reading: Any,
    ) -> pd.DataFrame:
        """Draw random samples of the current fit, for a person to label from the top.

        Give the answers to `certify` or `add_labels`. They stay out of the fit that they check.

        Parameters
        ----------
        n : int, default=300
            How many samples to draw. A larger n continues the same audit.
        of_class : str, optional
            Check this class or finding, however rare. The draw is by strata of its score, and
            `certify` then gives its precision, recall and count under `classes`.
        seed : int, default=0
            The seed of the draw.
        groups : path or data frame, optional
            A table of patients or the like, to draw whole ones.
        **reading : dict
            How to read `groups`, as for `add_labels`.

        Returns
        -------
        DataFrame
            The `id`, a `label` to fill in, and the data's columns. It shows no prediction.
        """
        with self._turn() as rows:
            options = LabelOptions(**reading)
            ids = auditing.draw_current(rows, self.connect, n, of_class, seed, groups, options)
            return _frame([auditing.audit_table(rows, ids)])

    def write_audit(
        self,
        output: PathLike,
        n: int = 300,
        *,
        of_class: str | None = None,
        seed: int = 0,
        groups: Any = None,
        **reading: Any,
    ) -> int:
        """Write the table of `audit`. Answers that the file holds already are kept.

        Parameters
        ----------
        output : path or URL
            The table to write.
        n, of_class, seed, groups, **reading : optional
            As for `audit`.

        Returns
        -------
        int
            The number of samples in the table.
        """
        output, options = os.fspath(output), LabelOptions(**reading)
        with self._turn() as rows:
            edited = auditing.set_aside(rows, output, options)
            ids = auditing.draw_current(rows, self.connect, n, of_class, seed, groups, options)
            auditing.write_audit(rows, ids, output, edited)
        return len(ids)

    def certify(self, answers: Any = None, precision: float = 0.95, **options: Any) -> pd.DataFrame:
        """Mark the predictions that an audit vouches for.

        With 95 % confidence, at least `precision` of the accepted rows are right.

        Parameters
        ----------
        answers : path or data frame, optional
            The audit's table, filled in, unless its answers are in the log already.
        precision : float, default=0.95
            The least share of the accepted rows that must be right.
        **options : dict
            `sensitivity` and `best_f1`, as for `emsl certify`; `reuse`, to certify the audited fit
            although it is stale; and how to read `answers`, as for `add_labels`.

        Returns
        -------
        DataFrame
            The table of `predictions` with a column `accepted`. Its `attrs` hold the figures.
        """
        with self._turn() as rows:
            fit, result = auditing.certify(rows, answers, precision, **options)
            frame = _frame(fit.table(extra=result.columns))
        frame.attrs = result.figures
        return frame

    def write_certified(
        self, output: PathLike | None, answers: Any = None, precision: float = 0.95, **options: Any
    ) -> Certification:
        """Write the table of `certify`.

        Parameters
        ----------
        output : path, URL or None
            The table to write. With None, only the result is returned.
        answers, precision, **options : optional
            As for `certify`.

        Returns
        -------
        Certification
            Its `figures` are plain JSON, and its `lines` say the same in words.
        """
        if output is not None:
            check_predictions_output(output, as_paths(answers) or [])
        with self._turn() as rows:
            fit, result = auditing.certify(rows, answers, precision, **options)
            if output is not None:
                fit.write(output, fit.table(extra=result.columns), certified=result.figures)
        return result

    def evaluate(
        self, truth: Any, n_resamples: int | None = None, seed: int = 0, **reading: Any
    ) -> Evaluation:
        """Score the current fit against true labels, which the project does not keep.

        Parameters
        ----------
        truth : path, data frame, or a list of these
            A table of `id,label`.
        n_resamples : int, optional
            How many bootstrap samples the intervals rest on. By default it suits the data's size.
        seed : int, default=0
            The seed of those samples.
        **reading : dict
            How to read the table, as for `add_labels`.

        Returns
        -------
        Evaluation
            Its `metrics` hold the figures, for all classes and for each.
        """
        with self._turn() as rows:
            fit = current_fit(rows, None, self.connect)
            origin = open_predictions(fit.path, options=LabelOptions(**reading))
            return evaluate(origin, _as_list(truth), n_resamples, seed)

    def __repr__(self) -> str:
        return f"Project.open({str(self.folder.path)!r})"

    @contextmanager
    def _turn(self) -> Iterator[Rows]:
        with self.folder.turn():
            yield self.rows()


def _as_list(tables: Any) -> list[Any]:
    return tables if isinstance(tables, list) else [tables]


def _frame(batches: Iterable[Mapping[str, Any]]) -> pd.DataFrame:
    return pa.concat_tables(pa.table(dict(batch)) for batch in batches).to_pandas()
