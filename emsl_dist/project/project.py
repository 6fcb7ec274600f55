"""`Project`: one labelling job, from raw data to a checked table."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Self

import pandas as pd
import pyarrow as pa

from emsl_dist.checking.origin import open_predictions
from emsl_dist.checking.review import Review
from emsl_dist.embedding.vision.pictures import ImageFinder
from emsl_dist.errors import InputError
from emsl_dist.graph.graph import Graph
from emsl_dist.io.files import PathLike, check_output
from emsl_dist.io.label_options import LabelOptions
from emsl_dist.io.lists import read_groups
from emsl_dist.io.output import write_table
from emsl_dist.io.records import check_predictions_output
from emsl_dist.portable.drift import Drift
from emsl_dist.project import building, importing, logged_audit, logged_review
from emsl_dist.project.answer_tables import history_columns, label_columns
from emsl_dist.project.answers import GIVEN, RANDOM, SUGGESTED, answer_entry
from emsl_dist.project.connection import Connect, connect_to
from emsl_dist.project.evaluate import Evaluation, evaluate
from emsl_dist.project.export import export
from emsl_dist.project.fit import FitOptions
from emsl_dist.project.folder import Folder, Rows
from emsl_dist.project.guesses import hinted_guesses
from emsl_dist.project.hints import ImportedHints, classes_in, import_hints, layers_of
from emsl_dist.project.layout import TableLayout
from emsl_dist.project.logged_fit import current_fit
from emsl_dist.project.manifest import Setup
from emsl_dist.project.names import setup_for_names
from emsl_dist.project.predict import predicting, write_new
from emsl_dist.project.review import check_outputs, write_review_page
from emsl_dist.project.samples import image_finder, text_finder
from emsl_dist.project.status import Status, status
from emsl_dist.project.suggest import (
    Asking,
    Tasks,
    check_questions_output,
    choose,
    with_guesses,
    write_questions,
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

    Examples
    --------
    >>> project = Project.create("tickets.emsl", "tickets.csv", text_columns=["body"])
    >>> questions = project.suggest(50)
    >>> project.add_labels(questions.assign(label=my_answers), annotator="first")
    >>> project.predictions()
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
        path : a new or empty folder, on a disk.
        data : the path of a table, of features, or of images; a list of paths of images; or a
            data frame or an array. A partly filled column `label` is imported.
        edges : your own graph, in place of nearest neighbours: a table of `source,target` and
            perhaps `weight`, as a path or a frame, or a matrix. `data` may then be left out.
        classes : names, a mapping from names to descriptions, or a table of `label,description`.
        multilabel : whether a sample may have several labels. By default the labels tell.
        storage : a folder or URL for the features, the graph and the fits. Workers must reach it.
        update : read the data again, or take this `data` or these options in its place. Only what
            has changed is embedded, and the answers are kept.
        client : by default the current Dask client, or else threads.
        device : where to embed: "auto", "cpu", "cuda", "cuda:N" or "mps".
        **options : `id_column`. For texts and images: `text_columns`, `model`, `prefix`, `size`,
            `key`, `network`, `precision`. For features: `feature_columns`, `impute`. For the graph,
            those of `build_graph`. For a table: `delimiter`, `encoding`, `quoting`. For its own
            labels: `label_column`, `unlabelled`, `keep_labels`, `separator`, `case_sensitive`,
            `group_column`, `no_groups`.

        Returns
        -------
        Project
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
        """Return the project in a folder. `client` and `device` are as for `create`."""
        folder = Folder(path)
        folder.manifest()
        return cls(folder, connect_to(client), device)

    def rows(self) -> Rows:
        """Return the samples as they are now, or refuse if their data has changed."""
        rows = current_rows(self.folder)
        rows.check_data()
        return rows

    @property
    def graph(self) -> Graph:
        """The graph of the samples, for the estimators."""
        return Graph(self.rows().store)

    def image_finder(self) -> ImageFinder | None:
        """Return a function from ids to their pictures, or None if the samples are no pictures."""
        return image_finder(self.rows())

    def info(self) -> Status:
        """Return where the job stands and what to do next. Its `figures` are plain JSON."""
        return status(self.folder)

    def append(self, data: Any) -> int:
        """Add the samples of more data of the same kind, and return how many were new.

        Only those are embedded. `data` may also be one of the project's files that has grown.
        """
        return building.append(self.folder, self._raw(data), self.connect, self.device)

    def add_labels(
        self, labels: Any, annotator: str | None = None, **reading: Any
    ) -> importing.Imported:
        """Put answers into the log. The same table again changes nothing.

        Parameters
        ----------
        labels : a table of `id,label` as a path or a frame, a Series or dict by id, or a list of
            such. A column `annotator` says who gave each.
        annotator : who gave the others. A named answer is a vote, and replaces only that person's
            earlier one. An answer with no name replaces all earlier ones.
        **reading : how to read the tables, such as `id_column`, `label_column`, `skip_unknown`,
            `only` and `unlabelled`. With `later_wins`, named answers also replace all others.

        Returns
        -------
        The counts `n_new`, `n_changed`, `n_known` and `n_disputed`.
        """
        options, sources = LabelOptions(**reading), labels if isinstance(labels, list) else [labels]
        sheets = importing.read_sheets(self.rows(), sources, annotator or None, options)
        return importing.import_sheets(self.folder, sheets, options)

    def add_hints(
        self, hints: Any, name: str | None = None, *, replace: bool = False, **reading: Any
    ) -> ImportedHints:
        """Take in the guesses of rules or models. The same table again changes nothing.

        Parameters
        ----------
        hints : a table of `id` with `label` or with `score_<class>` columns, as a path or a frame;
            a Series or dict by id; or a list of such. An empty cell abstains.
        name : of the rule or model, where no column `annotator` gives it.
        replace : drop these hints' earlier guesses. By default only the same samples' are.
        **reading : `id_column`, `label_column`, `skip_unknown` and `unlabelled`.

        Returns
        -------
        The counts `n_guesses` and `n_known`, and the hints' `names`.
        """
        sources = hints if isinstance(hints, list) else [hints]
        with self._turn() as rows:
            return import_hints(rows, sources, name or None, replace, LabelOptions(**reading))

    def withdraw(self, ids: Iterable[Any], annotator: str | None = None) -> None:
        """Take back one annotator's answers for these samples or, by default, everybody's."""
        rows, samples = self.rows(), list(map(str, [ids] if isinstance(ids, str) else ids))
        found = rows.rows_of(samples)
        if (found < 0).any():
            raise InputError(f"The project has no sample {samples[int(found.argmin())]!r}.")
        self.folder.log.append(
            *(answer_entry(s, None, annotator, GIVEN) for s in rows.ids_of(found))
        )

    def labels(self) -> pd.DataFrame:
        """Return each answered sample's `id`, current `label`, `annotator`, `how` and `time`.

        Where several people vote, the label is their consensus, and its `probability` follows.
        """
        return _frame([label_columns(current_rows(self.folder), self.connect)])

    def history(self) -> pd.DataFrame:
        """Return every answer, correction and withdrawal in the log, oldest first."""
        return _frame([history_columns(self.folder)])

    def write_labels(self, output: PathLike, history: bool = False) -> None:
        """Write the table of `labels` or of `history`. This works even if the data has changed."""
        check_output(output)
        folder = self.folder
        write_table(
            output,
            history_columns(folder)
            if history
            else label_columns(current_rows(folder), self.connect),
        )

    def suggest(self, n: int = 20, **asking: Any) -> pd.DataFrame:
        """Return the n samples to label next: `id`, `guess`, `confidence` and an empty `label`.

        `strategy`, `candidates` and `seed` are as for `emsl suggest`.
        """
        with self._turn() as rows:
            return _frame([self._questions(rows, Asking(n, **asking))])

    def write_suggestions(
        self,
        output: PathLike,
        n: int = 20,
        classes: Sequence[str] = (),
        image_url: str | None = None,
        **asking: Any,
    ) -> None:
        """Write the table of `suggest` or, to a `.json` file, tasks for Label Studio."""
        output = os.fspath(output)
        check_questions_output(output, [], bool(classes or image_url))
        with self._turn() as rows:
            columns, known = (
                self._questions(rows, Asking(n, **asking)),
                self.folder.answers(),
            )
            hinted = classes_in(layers_of(self.folder))
            tasks = Tasks([*known.classes, *hinted, *classes], image_url, text_finder(rows))
            write_questions(output, columns, known.multilabel, tasks)

    def predictions(
        self, *, top: int | None = None, restart: bool = False, **options: Any
    ) -> pd.DataFrame:
        """Return every sample's `id`, `label`, `confidence` and scores. It fits if it has to.

        Parameters
        ----------
        top : give each row's best few classes, in place of a score for every class.
        restart : fit even if the last fit is current. The new one also sees its audit's answers.
        **options : `method`, `sensitivity`, `reject_novel` and `class_prior`, as for
            `emsl propagate`. `audit` and `predict` go on with the latest fit's.
        """
        with self._turn() as rows:
            fit = current_fit(rows, FitOptions(**options), self.connect, restart)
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
        """Write the table of `predictions`."""
        layout = TableLayout(top, keep_integers)
        check_predictions_output(output)
        with self._turn() as rows:
            fit = current_fit(rows, FitOptions(**options), self.connect, restart)
            fit.write(output, fit.table(layout))

    def predict(self, data: Any, *, top: int | None = None) -> pd.DataFrame:
        """Return `id`, `label`, `confidence`, `novel` and any `accepted` for new raw data."""
        with self._predicting(data, TableLayout(top)) as (batches, _):
            return _frame(batches)

    def write_predicted(
        self, data: Any, output: PathLike, *, top: int | None = None, keep_integers: bool = False
    ) -> Drift | None:
        """Write the table of `predict`, and return how the data has drifted from the project's."""
        check_predictions_output(output)
        with self._predicting(data, TableLayout(top, keep_integers)) as (batches, run):
            return write_new(output, batches, run, {"project": str(self.folder.path)})

    def export(self, output: PathLike, *, bundle: bool = False) -> dict[str, Any]:
        """Write a model for `Predictor` to a folder, and return its figures as plain JSON.

        With `bundle`, the embedder's weights go along, for a machine with no network.
        """
        with self._turn() as rows:
            return export(rows, output, bundle, self.connect)

    def review(self) -> Review:
        """Return the estimated accuracy, the doubtful labels and the groups of no known class."""
        with self._turn() as rows:
            return logged_review.current_review(rows, self.connect)

    def write_review(self, page: str | None = None, doubtful: str | None = None) -> Review:
        """Write the review as a page, and its doubtful labels as a table to correct. Returns it."""
        check_outputs(page, doubtful)
        with self._turn() as rows:
            finders = (image_finder(rows), text_finder(rows)) if page else (None, None)
            figures = logged_review.current_review(rows, self.connect)
            if doubtful:
                logged_review.write_doubtful(rows, figures, doubtful)
            if page:
                write_review_page(page, self.folder.path.name, figures, *finders)
        return figures

    def audit(
        self, n: int = 300, *, seed: int = 0, groups: Any = None, **reading: Any
    ) -> pd.DataFrame:
        """Return n random samples of the current fit, with a `label` to fill in from the top.

        Give the answers to `certify` or `add_labels`. They stay out of the fit that they check. A
        larger n continues the same audit. `groups` is a table of patients, to draw whole ones.
        """
        with self._turn() as rows:
            return _frame(
                [logged_audit.audit_table(rows, self._draw(rows, n, seed, groups, reading))]
            )

    def write_audit(
        self, output: PathLike, n: int = 300, *, seed: int = 0, groups: Any = None, **reading: Any
    ) -> int:
        """Write the table of `audit`, and return its length. Answers that it holds are kept."""
        output = os.fspath(output)
        with self._turn() as rows:
            edited = logged_audit.set_aside(rows, output, LabelOptions(**reading))
            ids = self._draw(rows, n, seed, groups, reading)
            logged_audit.write_audit(rows, ids, output, edited)
        return len(ids)

    def certify(self, answers: Any = None, precision: float = 0.95, **options: Any) -> pd.DataFrame:
        """Return the predictions with a column `accepted`, and the figures as the frame's `attrs`.

        With 95 % confidence, at least `precision` of the accepted rows are right.

        Parameters
        ----------
        answers : the audit's table, filled in, unless its answers are in the log already.
        **options : `sensitivity` and `best_f1`, as for `emsl certify`; `reuse`, to certify the
            audited fit although it is stale; and how to read `answers`, as for `add_labels`.
        """
        with self._turn() as rows:
            fit, result = logged_audit.certify(rows, answers, precision, **options)
            frame = _frame(fit.table(extra=result.columns))
        frame.attrs = result.figures
        return frame

    def write_certified(
        self, output: PathLike | None, answers: Any = None, precision: float = 0.95, **options: Any
    ) -> logged_audit.Certification:
        """Write the table of `certify`, unless `output` is None. Returns `figures` and `lines`."""
        if output is not None:
            check_predictions_output(output, [answers if isinstance(answers, str) else None])
        with self._turn() as rows:
            fit, result = logged_audit.certify(rows, answers, precision, **options)
            if output is not None:
                fit.write(output, fit.table(extra=result.columns), certified=result.figures)
        return result

    def evaluate(
        self, truth: Any, n_resamples: int | None = None, seed: int = 0, **reading: Any
    ) -> Evaluation:
        """Return the current fit's `metrics` against a table of true labels, which is not kept."""
        with self._turn() as rows:
            fit = current_fit(rows, None, self.connect)
            origin = open_predictions(fit.path, options=LabelOptions(**reading))
            return evaluate(
                origin, truth if isinstance(truth, list) else [truth], n_resamples, seed
            )

    def __repr__(self) -> str:
        return f"Project.open({str(self.folder.path)!r})"

    @contextmanager
    def _turn(self) -> Iterator[Rows]:
        with self.folder.turn():
            yield self.rows()

    @contextmanager
    def _predicting(self, data: Any, layout: TableLayout) -> Iterator[Any]:
        with (
            self._turn() as rows,
            predicting(rows, self._raw(data), layout, self.connect, self.device) as made,
        ):
            yield made

    def _raw(self, data: Any) -> Any:
        """To a project of texts, a list of strings is texts, unless it names one file."""
        embedder = current_rows(self.folder).contents.embedder
        if not (isinstance(data, list | tuple | pd.Series) and embedder and embedder.text_columns):
            return data
        texts = pd.Series(data)
        if len(texts) == 1 and os.path.exists(str(texts.iloc[0])):
            return texts.iloc[0]
        return texts.to_frame(embedder.text_columns[0])

    def _questions(self, rows: Rows, asking: Asking) -> dict[str, Any]:
        answers = self.folder.answers()
        labels = answers.labels(rows.ids, rows.count)
        # Until a finding is named, an answer of none makes no label.
        answered = () if len(labels.classes) else answers.current
        skipped = (sample for sample, _ in answers.skipped)
        closed = rows.rows_of([*answers.drawn, *skipped, *answered])
        chosen, columns = choose(rows.store, labels, asking, self.connect, closed[closed >= 0])
        columns = with_guesses(columns, hinted_guesses(rows, answers, self.connect, chosen))
        how = RANDOM if asking.strategy == "random" else SUGGESTED
        logged_review.note_questions(rows, columns["id"].to_pylist(), how)
        return rows.with_columns(columns, chosen)

    def _draw(
        self, rows: Rows, n: int, seed: int, groups: Any, reading: dict[str, Any]
    ) -> list[str]:
        codes = None
        if groups is not None:
            codes = read_groups([groups], rows.ids, rows.count, LabelOptions(**reading))
            if codes is None:
                raise InputError("Found no column of patients. Name it with --group-column.")
        return logged_audit.draw(current_fit(rows, None, self.connect), n, seed, codes)


def _frame(batches: Iterable[Mapping[str, Any]]) -> pd.DataFrame:
    return pa.concat_tables(pa.table(dict(batch)) for batch in batches).to_pandas()
