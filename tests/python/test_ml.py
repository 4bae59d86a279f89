"""The domain ai.onnx.ml, against ONNX Runtime; and scikit-learn's models, run and trained."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from skl2onnx import to_onnx
from skl2onnx.common.data_types import FloatTensorType
from sklearn import linear_model, preprocessing
from sklearn.compose import make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.metrics import log_loss
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVR
from sklearn.tree import DecisionTreeClassifier

import intaglio as ig
from helpers import assert_close, normal, one_node, parse, run, run_in_onnxruntime, trainer_for

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = normal(60, 4)
WORDS = np.array([["b", "a"], ["?", "é"]], object)
NUMBERS = np.array([[3, -1, 0], [7, 3, 2]])
FLOATS = np.float32([[0.5, np.nan, -0.0], [-2, 0, 3]])


def labels(classes):
    """Noisy enough that no line separates them."""
    return np.array(classes)[(X + normal(60, 4, seed=1))[:, : len(classes)].argmax(1)]


def assert_as_in_onnxruntime(model, feeds):
    for found, expected in zip(run(model, feeds), run_in_onnxruntime(model, feeds), strict=True):
        if isinstance(expected, list):
            assert found == [pytest.approx(row, 1e-4, 1e-6) for row in expected]
        elif expected.dtype.kind == "f":
            np.testing.assert_allclose(found, expected, 1e-4, 1e-4, strict=True)
        else:
            np.testing.assert_array_equal(found, expected, strict=True)


def ml_node(op, x, version=1, **attributes):
    model = one_node(op, {"x": x}, domain="ai.onnx.ml", **attributes)
    model.opset_import[1].version = version
    return model, {"x": x}


def tensor(values, dtype):
    return numpy_helper.from_array(np.array(values, dtype))


@pytest.mark.parametrize(
    ("op", "x", "attributes"),
    [
        ("Scaler", NUMBERS, {"offset": [0.5, 1, 2], "scale": [2.0, -1, 3]}),
        ("Scaler", normal(2, 3, 4, dtype=np.float64), {"offset": [0.5], "scale": [2.0]}),
        *[("Normalizer", np.float32([[1, -3], [-1, -2], [0, 0], [0, -1]]), {"norm": n}) for n in ("MAX", "L1", "L2")],
        ("Normalizer", NUMBERS[0], {}),
        ("Imputer", FLOATS, {"imputed_value_floats": [1.0, 2, 3], "replaced_value_float": np.nan}),
        ("Imputer", FLOATS, {"imputed_value_floats": [9.0]}),
        ("Imputer", NUMBERS, {"imputed_value_int64s": [4, 5, 6], "replaced_value_int64": 3}),
        ("Binarizer", X, {"threshold": 0.5}),
        ("OneHotEncoder", WORDS, {"cats_strings": ["a", "é", "b"]}),
        ("OneHotEncoder", FLOATS, {"cats_int64s": [3, 0, -2]}),
        ("OneHotEncoder", NUMBERS[:0], {"cats_int64s": [3, 0], "zeros": 0}),
        ("CategoryMapper", WORDS, {"cats_strings": ["a", "b"], "cats_int64s": [2**60 + 1, 7]}),
        ("CategoryMapper", NUMBERS, {"cats_strings": ["a", "b"], "cats_int64s": [3, 7], "default_string": "none"}),
        ("LabelEncoder", WORDS, {"classes_strings": ["a", "b"], "default_int64": 9}),
        ("LabelEncoder", NUMBERS, {"classes_strings": ["a", "b", "c"], "default_string": "none"}),
        ("LabelEncoder", FLOATS, {"version": 4, "keys_floats": [np.nan, 0.0], "values_strings": ["a", "b"]}),
        ("LabelEncoder", NUMBERS, {"version": 2, "keys_int64s": [3], "values_floats": [0.5], "default_float": 2.0}),
        (
            "LabelEncoder",
            WORDS,
            {
                "version": 4,
                "keys_strings": ["a"],
                "values_tensor": tensor([4], "f8"),
                "default_tensor": tensor([1], "f8"),
            },
        ),
        ("ArrayFeatureExtractor", WORDS[0], {"constants": [np.array([[1], [1], [0]])]}),
        ("ArrayFeatureExtractor", normal(2, 3, 4), {"constants": [np.array(2)]}),
        ("FeatureVectorizer", X[:1], {"constants": [X[1]], "inputdimensions": [2, 6]}),
        ("ZipMap", X[0], {"classlabels_int64s": [5, 3, 9, -1]}),
        ("ZipMap", X[:, :2], {"classlabels_strings": ["yes", "no"]}),
        ("ZipMap", X[:0, :2], {"classlabels_strings": ["yes", "no"]}),
    ],
)
def test_one_node(op, x, attributes):
    assert_as_in_onnxruntime(*ml_node(op, x, **attributes))


@pytest.mark.parametrize("transform", ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"])
@pytest.mark.parametrize("scores", [1, 2, 3])
def test_linear_models(transform, scores):
    intercepts = [0.5, 0.0, 0.3][:scores]
    coefficients = (normal(scores, 4) * np.float32(intercepts)[:, None] / 8).ravel().tolist()
    shared = {"coefficients": coefficients, "intercepts": intercepts, "post_transform": transform}
    assert_as_in_onnxruntime(*ml_node("LinearRegressor", X, targets=scores, **shared))
    if (transform, scores) != ("PROBIT", 1):  # for which ONNX Runtime leaves half of its result unwritten
        for x, classes in [(X, {"classlabels_ints": [7, 5, 9]}), (X[0], {"classlabels_strings": ["b", "a", "c"]})]:
            classes = {name: values[: max(scores, 2)] for name, values in classes.items()}
            assert_as_in_onnxruntime(*ml_node("LinearClassifier", x, outputs=("y", "z"), **shared, **classes))


def test_probit_has_a_gradient_throughout():
    model, feeds = ml_node(
        "LinearRegressor", np.float32([[0.1], [0.5], [0.501], [0.8]]), coefficients=[1.0], post_transform="PROBIT"
    )
    y, gradient = run(ig.grad(model, "y", "x"), feeds)
    assert_close(gradient, np.sqrt(2 * np.pi) * np.exp(y**2 / 2), 2e-3)


@pytest.mark.parametrize(
    ("op", "attributes", "cause"),
    [
        ("Scaler", {"offset": [1.0, 2]}, "offset has 2 values"),
        ("OneHotEncoder", {"cats_int64s": [3], "zeros": 0}, "unknown category"),
        ("OneHotEncoder", {"cats_strings": ["a"]}, "keys .* are string"),
        ("LabelEncoder", {"version": 2, "keys_int64s": [1, 2], "values_int64s": [1]}, "2 keys but 1 values"),
        ("ArrayFeatureExtractor", {"constants": [np.array([3])]}, "out of range"),
        ("LinearRegressor", {"coefficients": [1.0, 2]}, "2 coefficients"),
        ("LinearRegressor", {"coefficients": [1.0, 2, 3], "intercepts": [1.0, 2]}, "2 intercepts"),
        ("DictVectorizer", {"int64_vocabulary": [1]}, "DictVectorizer.*map"),
    ],
)
def test_errors(op, attributes, cause):
    with pytest.raises(ig.Error, match=cause):
        run(*ml_node(op, NUMBERS, **attributes))


@pytest.mark.parametrize(
    ("estimator", "op"), [(DecisionTreeClassifier(), "TreeEnsembleClassifier"), (SVR(), "SVMRegressor")]
)
def test_trees_and_support_vector_machines_are_refused(estimator, op):
    with pytest.raises(ig.ModelError, match=op):
        ig.InferenceSession(to_onnx(estimator.fit(X, labels([0, 1])), X))


@pytest.mark.parametrize("classes", [[0, 1], ["setosa", "versicolor", "virginica"]])
@pytest.mark.parametrize(
    "last",
    [linear_model.LogisticRegression(), linear_model.SGDClassifier(random_state=0), linear_model.RidgeClassifier()],
    ids=str,
)
def test_a_pipeline(last, classes):
    x = np.where(normal(60, 4, seed=2) > [1.5, 1.5, np.inf, np.inf], np.nan, X)
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(), preprocessing.StandardScaler()), [0, 1]),
        (preprocessing.RobustScaler(), [2]),
        (preprocessing.MinMaxScaler(), [3]),
    )
    pipeline = make_pipeline(columns, preprocessing.Normalizer(), SelectKBest(k=3), last)
    assert_as_in_onnxruntime(to_onnx(pipeline.fit(x, labels(classes)), x), {"X": x})


def test_a_binarizer():
    assert_as_in_onnxruntime(to_onnx(preprocessing.Binarizer(threshold=0.3).fit(X), X), {"X": X})


@pytest.mark.parametrize("encoder", [preprocessing.OneHotEncoder(), preprocessing.OrdinalEncoder()], ids=str)
def test_a_pipeline_on_words(encoder):
    x = np.stack([labels(["a", "b", "c"]), labels(["d", "e"])], 1)
    pipeline = make_pipeline(encoder, linear_model.Ridge()).fit(x, X[:, 0])
    assert_as_in_onnxruntime(to_onnx(pipeline, x), {"X": x.astype(object)})


def probabilities(model):
    rows = run_in_onnxruntime(model, {"X": X}, ["output_probability"])[0]
    return np.array([[row[key] for key in sorted(row)] for row in rows], np.float32)


@pytest.mark.parametrize("classes", [[0, 1], [3, 7, 9], ["no", "yes"]])
@pytest.mark.parametrize(
    "estimator",
    [
        linear_model.LogisticRegression(C=0.05),
        linear_model.SGDClassifier("log_loss", alpha=0.5, random_state=0),
        OneVsRestClassifier(linear_model.LogisticRegression(C=0.05)),
        MLPClassifier((3,), max_iter=2, random_state=0),
        LinearDiscriminantAnalysis(solver="lsqr", shrinkage=1.0),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_the_loss_is_that_of_the_probabilities_before_and_after_training(estimator, classes):
    data = {"X": X, "y": labels(classes)}
    model = to_onnx(estimator.fit(X, data["y"]), X)
    trainer = trainer_for(model, loss=ig.losses.CrossEntropy("output_probability", "y"))
    losses = [trainer.step(data)["loss"] for _ in range(5)]
    assert_close(losses[0], log_loss(data["y"], probabilities(model)))
    assert_close(trainer.evaluate(data)["loss"], log_loss(data["y"], probabilities(trainer.model())))
    assert losses[-1] < losses[0]


@pytest.mark.parametrize("classes", [[0, 1], [0, 1, 2]])
def test_a_logistic_regression_trains_to_the_optimum(classes, tmp_path):
    y = labels(classes)
    model = to_onnx(linear_model.LogisticRegression().fit(X, y[::-1]), X)
    loss, optimizer = ig.losses.CrossEntropy("output_probability", "y"), ig.optim.SGD(lr=1, momentum=0.9)
    trainer = trainer_for(model, loss=loss, optimizer=optimizer)
    for _ in range(300):
        trainer.step({"X": X, "y": y})
    trainer.save(tmp_path / "trained.onnx")
    saved = onnx.load(tmp_path / "trained.onnx")
    onnx.checker.check_model(saved)
    best = linear_model.LogisticRegression(C=1e9, tol=1e-8).fit(X.astype(float), y)
    assert_close(probabilities(saved), best.predict_proba(X), atol=1e-3)


def test_a_linear_regression_trains_to_the_optimum(tmp_path):
    y = X @ normal(4, 2) + normal(60, 2) + 3
    pipeline = make_pipeline(preprocessing.StandardScaler(), linear_model.LinearRegression())
    trainer = trainer_for(to_onnx(pipeline.fit(X, -y), X), loss=ig.losses.MeanSquaredError("variable", "y"))
    assert trainer.trainable == ["LinearRegressor.coefficients", "LinearRegressor.intercepts"]
    for _ in range(300):
        trainer.step({"X": X, "y": y})
    trainer.save(tmp_path / "trained.onnx")
    (found,) = run_in_onnxruntime(onnx.load(tmp_path / "trained.onnx"), {"X": X})
    assert_close(found, pipeline.fit(X, y).predict(X), atol=1e-4)


def test_fit_fills_up_batches_of_a_fixed_size():
    data, types = {"X": X, "y": labels(["a", "b", "c"])}, [("X", FloatTensorType([16, 4]))]
    estimator = linear_model.LogisticRegression(C=0.01).fit(X, data["y"])
    trainer = trainer_for(
        to_onnx(estimator, initial_types=types), loss=ig.losses.CrossEntropy("output_probability", "y")
    )
    before = trainer.evaluate(data)
    assert_close(before["loss"], log_loss(data["y"], estimator.predict_proba(X)))
    assert_close(before["accuracy"], estimator.score(X, data["y"]))
    trainer.fit(data, batch_size=16, epochs=3)
    assert trainer.evaluate(data)["loss"] < before["loss"]


def test_a_label_must_be_one_of_the_classes():
    model = to_onnx(linear_model.LogisticRegression().fit(X, labels([3, 7])), X)
    trainer = trainer_for(model, loss=ig.losses.CrossEntropy("output_probability", "y"))
    with pytest.raises(ig.InputError, match="no class"):
        trainer.step({"X": X, "y": labels([0, 1])})
    some = trainer.evaluate({"X": X, "y": np.where(np.arange(60) < 10, labels([3, 7]), -100)})
    assert_close(some["loss"], trainer.evaluate({"X": X[:10], "y": labels([3, 7])[:10]})["loss"])


@pytest.mark.parametrize("ending", ["y = Identity(p)", "q = Sub(one, p)  y = Concat<axis=1>(q, p)"])
def test_cross_entropy_after_a_sigmoid(ending):
    graph = f"(float[4,1] x) => (float[4,n] y) {{ z = Add(x, w)  p = Sigmoid(z)  {ending} }}"
    model = parse(graph, w=np.zeros(1, np.float32), one=np.float32(1))
    z, t = np.float32([[-200], [200], [0], [1]]), np.array([1, 0, 1, 0])
    losses = np.logaddexp(0, np.where(t, -1, 1) * z[:, 0])
    trainer = trainer_for(model, loss=ig.losses.CrossEntropy("y", "t"), anchors=["w.grad"])
    assert_close(trainer.evaluate({"x": z[1:], "t": t[1:]})["loss"], losses[1:].mean())  # a batch that is filled up
    out = trainer.step({"x": z, "t": t})
    assert_close(out["loss"], losses.mean())
    assert_close(out["w.grad"], [np.mean(np.exp(-np.logaddexp(0, -z[:, 0])) - t)])

    watching = trainer_for(model, loss=ig.losses.CrossEntropy("y", "t"), anchors=["p", "p.grad"])
    out = watching.step({"x": z / 100, "t": t})
    assert_close(out["p.grad"], 1 / (1 - t[:, None] - out["p"]) / 4)
