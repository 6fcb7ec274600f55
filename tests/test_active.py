import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.special import entr

from emsl_dist import EMS1L, LGC, ActiveLearner, AutoLabeller, Graph, InputError, build_graph
from tests.oracles import dense_propagator, new_sample_weights, random_graph

STRATEGIES = ["auto", "megu", "risk", "entropy", "bvsb", "random"]
PAPER = {"alpha": 0.99, "hops": None, "prior": 0, "class_balance": False}


@pytest.fixture(scope="module")
def small():
    W = random_graph(60, seed=3)
    y = np.full(60, -1)
    y[[0, 7, 20, 41]] = [0, 1, 2, 0]
    return W, Graph.from_scipy(W, n_blocks=4), y


@pytest.fixture(scope="module")
def digits_graph(digits):
    return build_graph(digits[0], n_blocks=3)


def normalised(F):
    return F / F.sum(axis=1, keepdims=True)


def entropy(F):
    return entr(normalised(F)).sum() / np.log(2)


def risk(F):
    return (1 - normalised(F).max(axis=1)).sum()


def refit_gain(T, Y, pseudo_counts, entry, loss):
    """The expected fall in the loss, by a refit for each class. `entry` is where the label goes."""
    F = T @ Y + pseudo_counts
    outcomes = [loss(T @ (Y + np.outer(entry, e)) + pseudo_counts) for e in np.eye(Y.shape[1])]
    return loss(F) - entry @ normalised(F) @ outcomes


@pytest.mark.parametrize(("strategy", "loss"), [("megu", entropy), ("risk", risk)])
@pytest.mark.parametrize(
    "form", [PAPER, {"guidance": 0}, {"predictor": "lgc"}, {}], ids=lambda form: "-".join(form)
)
def test_scores_equal_a_refit_for_each_candidate_and_class(small, strategy, loss, form):
    W, graph, y = small
    Y = (y[:, None] == np.arange(3)).astype(float)
    T = dense_propagator(W, form.get("alpha", 0.5), form.get("hops", 4))
    chances = (LGC if "predictor" in form else AutoLabeller)().fit(graph, y).label_distributions_
    guide = normalised(chances.astype(float) ** form.get("guidance", 5))
    pseudo_counts = form.get("prior", 2) / 60 * (0.8 * 3 * guide + 0.2)
    rows = np.flatnonzero(y == -1)
    expected = [refit_gain(T, Y, pseudo_counts, np.eye(60)[row], loss) for row in rows]

    learner = ActiveLearner(graph, y, strategy, n_candidates=None, **form)
    np.testing.assert_allclose(learner.score_rows(rows), expected, rtol=1e-3, atol=3e-4)
    assert learner.query(1) == rows[np.argmax(expected)]


def test_the_papers_form_needs_no_strategy_or_predictor_to_be_named(small):
    _, graph, y = small
    named = ActiveLearner(graph, y, "megu", predictor="lgc", **PAPER)
    assert ActiveLearner(graph, y, **PAPER).query(5).tolist() == named.query(5).tolist()


@pytest.mark.parametrize("predictor", [None, EMS1L(), LGC(alpha=0.5)], ids=repr)
@pytest.mark.parametrize("multilabel", [False, True])
def test_the_guesses_are_the_predictors_own(predictor, multilabel):
    X = np.random.default_rng(0).normal(size=(130, 3))
    truth = (X[:, :2] > 0).astype(int) if multilabel else X.argmax(axis=1)
    graph = build_graph(X[:120], n_blocks=2)
    y = np.full_like(truth[:120], -1)
    y[:6] = truth[:6]
    learner = ActiveLearner(graph, y, predictor=predictor)
    learner.teach(rows := learner.query(9), truth[rows])
    fitted = (predictor or AutoLabeller()).fit(graph, learner.y_)
    np.testing.assert_array_equal(learner.transduction_, fitted.transduction_)
    np.testing.assert_allclose(learner.guess([3, 77])[1], fitted.label_distributions_[[3, 77]])
    np.testing.assert_array_equal(learner.predict(X[120:]), fitted.predict(X[120:]))


@pytest.mark.parametrize(
    "options",
    [
        {"predictor": "svm"},
        {"predictor": "auto", "class_balance": 0},
        {"predictor": "lgc", "refit": True},
    ],
)
def test_a_predictor_that_cannot_be_meant_is_refused(small, options):
    with pytest.raises(InputError, match="predictor"):
        ActiveLearner(small[1], **options)


def test_multilabel_scores_add_up_the_findings(small):
    W, graph, _ = small
    y = np.full((60, 3), -1)
    y[[0, 7, 20, 41]] = [[1, 0, -1], [0, 0, 1], [1, 1, 0], [0, -1, 0]]
    T, rows = dense_propagator(W, 0.5, 4), np.array([3, 30, 59])
    expected = [
        sum(refit_gain(T, y[:, [f]] == [0, 1], 2 / 60, np.eye(60)[row], entropy) for f in range(3))
        for row in rows
    ]
    learner = ActiveLearner(graph, y, guidance=0)
    np.testing.assert_allclose(learner.score_rows(rows), expected, rtol=1e-3)
    learner.teach(3, [1, -1, 0])
    assert learner.y_[3].tolist() == [1, -1, 0]
    assert learner.transduction_[3, [0, 2]].tolist() == [1, 0]


def test_pointwise_baselines_follow_the_predictor(small):
    _, graph, y = small
    rows = np.flatnonzero(y == -1)
    odds = np.sort(AutoLabeller().fit(graph, y).label_distributions_[rows])
    scores = {name: ActiveLearner(graph, y, name).score_rows(rows) for name in ("entropy", "bvsb")}
    np.testing.assert_allclose(scores["entropy"], entr(odds).sum(axis=1) / np.log(2), rtol=1e-4)
    np.testing.assert_allclose(scores["bvsb"], 1 - odds[:, -1] + odds[:, -2], rtol=1e-4)


def test_updates_corrections_and_withdrawals_equal_a_refit(small):
    _, graph, y = small
    learner = ActiveLearner(graph, np.where(y < 0, -1, 10 * y + 10), predictor="lgc")
    learner.query(3)
    learner.teach([5, 9], [20, 15])  # 15 is new, and sorts between known classes
    learner.teach(0, 30)
    learner.withdraw([41])  # the last label of 10
    assert learner.classes_.tolist() == [15, 20, 30]

    refit = LGC().fit(graph, learner.y_)
    np.testing.assert_allclose(learner.label_distributions_, refit.label_distributions_, atol=1e-4)
    np.testing.assert_array_equal(learner.transduction_, refit.transduction_)
    rows = np.arange(60)
    fresh = ActiveLearner(graph, learner.y_, predictor="lgc").score_rows(rows)
    np.testing.assert_allclose(learner.score_rows(rows), fresh, rtol=1e-3, atol=1e-4)


def test_a_sample_from_outside_acts_through_its_weighted_neighbours():
    X = np.random.default_rng(0).normal(size=(81, 3))
    X, outsider = X[:80], X[80:]
    graph = build_graph(X, metric="euclidean", n_blocks=2)
    y = np.full(80, -1)
    y[:2] = 0, 1
    W, Y = graph.to_scipy(), (y[:, None] == [0, 1]).astype(float)
    (entry,) = new_sample_weights(X, outsider, 10)
    learner = ActiveLearner(graph, y, guidance=0, class_balance=False)
    expected = refit_gain(dense_propagator(W, 0.5, 4), Y, 2 / 80, entry, entropy)
    np.testing.assert_allclose(learner.score_new(outsider), expected, rtol=1e-3)

    before = learner.label_distributions_
    handle = learner.teach_new(outsider, [1])
    F = dense_propagator(W, 0.99) @ (Y + np.outer(entry, [0, 1]))
    np.testing.assert_allclose(learner.label_distributions_[2:], normalised(F)[2:], atol=1e-4)
    learner.withdraw(handle)
    np.testing.assert_allclose(learner.label_distributions_, before, atol=1e-4)


def test_a_class_known_only_from_outside_reaches_the_default_predictor():
    X = np.random.default_rng(0).normal(size=(91, 2)) + 20 * (np.arange(91) % 3)[:, None]
    learner = ActiveLearner(X[:90], np.r_[-1, 1, 2, [-1] * 87])
    handle = learner.teach_new(X[90:], [7])
    assert learner.transduction_.tolist() == [7, 1, 2] * 30 and (learner.y_[::3] == -1).all()
    assert 7 not in learner.withdraw(handle).transduction_


@pytest.mark.parametrize("strategy", STRATEGIES[:5])
def test_a_batch_is_spread_out(digits, digits_graph, strategy):
    W = digits_graph.to_scipy()
    learner = ActiveLearner(digits_graph, digits[2], strategy, None, predictor="lgc")
    unlabelled = np.flatnonzero(digits[2] == -1)
    scores = learner.score_rows(unlabelled)
    batch, leaders = learner.query(12), unlabelled[np.argsort(-scores)[:12]]
    assert len(set(batch) & set(unlabelled)) == 12
    assert 3 * W[batch][:, batch].nnz <= W[leaders][:, leaders].nnz
    np.testing.assert_array_equal(learner.score_rows(unlabelled), scores)


def test_from_no_labels_it_finds_the_classes_and_learns(digits, digits_graph):
    names = np.array(list("abcdefghij"))[digits[1]]
    learner = ActiveLearner(digits_graph)
    assert set(learner.transduction_) == {-1}
    for _ in range(3):
        rows = learner.query(10)
        learner.teach(rows, names[rows])
    assert "".join(learner.classes_) == "abcdefghij"
    assert np.mean(learner.transduction_ == names) > 0.92
    assert np.mean(learner.predict(digits[0][:300] + 0.1) == names[:300]) > 0.9
    assert np.mean(EMS1L().fit(learner.graph, learner.y_).transduction_ == names) > 0.92


def test_a_cluster_with_no_label_is_asked_about_first():
    rng = np.random.default_rng(0)
    X = np.vstack([rng.normal(size=(400, 2)), rng.normal(100, 1, (15, 2))])
    y = np.full(415, -1)
    y[:2] = 0, 1
    learner = ActiveLearner(build_graph(X, n_blocks=3), y, n_candidates=3)
    assert set(learner.transduction_[400:]) == {-1}
    first, second = learner.query(2)
    assert second < 400 <= first


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_asking_for_more_than_is_left_gives_the_rest(small, strategy):
    y = np.arange(60) % 2
    y[[4, 5, 59]] = -1
    learner = ActiveLearner(small[1], y, strategy)
    assert sorted(learner.query(10)) == [4, 5, 59]
    assert len(learner.teach([4, 5, 59], [0, 0, 1]).query(1)) == 0


@pytest.mark.parametrize(
    ("rows", "labels", "message"),
    [
        ([60], [0], "0 to 59"),
        ([-1], [0], "0 to 59"),
        ([1, 1], [0, 1], "twice"),
        ([1], [0, 1], "shape"),
    ],
)
def test_a_bad_lesson_changes_nothing(small, rows, labels, message):
    learner = ActiveLearner(small[1], small[2])
    with pytest.raises(InputError, match=message):
        learner.teach(rows, labels)
    np.testing.assert_array_equal(learner.y_, small[2])


def test_a_pickled_learner_goes_on_alike(small):
    learner = ActiveLearner(small[1], small[2], n_candidates=10)
    learner.teach(learner.query(2), [0, 1])
    twin = pickle.loads(pickle.dumps(learner))
    np.testing.assert_array_equal(twin.query(3), learner.query(3))


def play(graph, predictor, truth):
    asked = []
    with ActiveLearner(graph, n_candidates=200, predictor=predictor) as learner:
        for n in (4, 7, 1):
            asked += (rows := learner.query(n)).tolist()
            learner.teach(rows, truth[rows])
    return asked


def test_workers_and_threads_choose_the_same_samples(digits, request):
    graph = build_graph(digits[0][:600], n_blocks=3)
    games = (graph, "auto"), (Graph.from_scipy(graph.to_scipy(), n_blocks=3), "lgc")
    on_threads = [play(*game, digits[1]) for game in games]
    request.getfixturevalue("client")
    assert [play(*game, digits[1]) for game in games] == on_threads


def test_worker_memory_stays_level_over_many_rounds(digits, digits_graph, client):
    def resident():
        import psutil

        return psutil.Process().memory_info().rss

    sizes = []
    with ActiveLearner(digits_graph, digits[2], "megu", 50, predictor_alpha=0.3) as learner:
        for n_rounds in (15, 70):
            for _ in range(n_rounds):
                learner.teach(rows := learner.query(1), digits[1][rows])
            sizes.append(max(client.run(resident).values()))
    assert sizes[1] - sizes[0] < 4e6


def test_threads_that_share_a_learner_get_the_scores_of_one_alone(digits, digits_graph):
    learner, rows = ActiveLearner(digits_graph, digits[2], predictor="lgc"), np.arange(200)
    expected = learner.score_rows(rows)
    with ThreadPoolExecutor(3) as threads:
        batches = [threads.submit(learner.query, 10) for _ in range(2)]
        for scores in threads.map(learner.score_rows, [rows] * 6):
            np.testing.assert_array_equal(scores, expected)
        assert all(len(set(batch.result())) == 10 for batch in batches)
        list(threads.map(learner.teach, range(12), digits[1][:12]))
    np.testing.assert_array_equal(learner.y_[:12], digits[1][:12])
    fresh = ActiveLearner(digits_graph, learner.y_, predictor="lgc").score_rows(rows)
    np.testing.assert_allclose(learner.score_rows(rows), fresh, rtol=1e-3, atol=1e-3)
