"""Training and batch prediction, beside scikit-learn."""

import pickle
from pathlib import Path
from typing import Any

from job import Act, Answer, Job, Reader, Shape, Trial, act, builds, define, tidegate, written
from orders import ORDERS

from .common import duckdb_on, loaded

INPUTS = ["amount", "account_age", "items"]
LABELLED = "select order_id, card_id, ts, amount, account_age, items, is_fraud from orders where order_id % 5 = 0"


def model(table: str, inputs: list[str], algorithm: str = "logistic") -> dict[str, str]:
    settings = f"from: {table}, label: is_fraud, inputs: {inputs}, algorithm: {algorithm}"
    return {"fraud.yaml": f"model: {{ {settings}, split: {{ test: 0.3, time: ts }} }}"}


def auc_of(report: Any, name: str = "fraud") -> Answer:
    return {"auc": next(asset["metrics"]["auc"] for asset in report["assets"] if asset["name"] == name)}


def estimator(algorithm: str = "logistic") -> Any:
    """The nearest in scikit-learn. Making it imports all that `fit` needs."""
    from sklearn import ensemble, impute, linear_model, pipeline, preprocessing

    if algorithm == "logistic":
        steps = impute.SimpleImputer(), preprocessing.StandardScaler(), linear_model.LogisticRegression()
        return pipeline.make_pipeline(*steps)
    return ensemble.HistGradientBoostingClassifier(max_depth=7, l2_regularization=3, early_stopping=False)


def fit(learner: Any, frame: Any, inputs: list[str]) -> Answer:
    """Learns from the earliest 70% of a Polars frame, and scores the rest."""
    from sklearn.metrics import roc_auc_score

    frame, cut = frame.sort("ts"), len(frame) * 7 // 10
    values, labels = frame.select(inputs).to_numpy(), frame["is_fraud"].to_numpy()
    learner.fit(values[:cut], labels[:cut])
    return {"auc": float(roc_auc_score(labels[cut:], learner.predict_proba(values[cut:])[:, 1]))}


@act(after=loaded)
def labelled(_: Trial) -> None:
    define({"labelled.sql": LABELLED})
    tidegate("run")


@act()
def labelled_file(trial: Trial) -> None:
    duckdb_on(trial.data).sql(f"copy ({LABELLED}) to 'labelled.parquet'")


def train(algorithm: str) -> Act:
    def play(trial: Trial) -> Reader:
        define(model("labelled", INPUTS, algorithm))
        report = trial.time_tidegate("run", "fraud")
        return lambda: auc_of(report)

    return Act(play, labelled)


def train_in_sklearn(algorithm: str) -> Act:
    def play(trial: Trial) -> Reader:
        import polars as pl

        learner = estimator(algorithm)
        with trial.timed():
            answer = fit(learner, pl.read_parquet("labelled.parquet", columns=["ts", "is_fraud", *INPUTS]), INPUTS)
            Path("model.pickle").write_bytes(pickle.dumps(learner))
        return lambda: answer

    return Act(play, labelled_file)


def with_predictions(learner: Any, frame: Any) -> Any:
    return frame.with_columns(prediction=learner.predict_proba(frame.select(INPUTS).to_numpy())[:, 1])


def predict_in_sklearn(trial: Trial) -> Reader:
    import polars as pl

    learner = pickle.loads(Path("model.pickle").read_bytes())
    with trial.timed():
        scored = with_predictions(learner, pl.read_parquet(trial.data / "orders.parquet"))
        scored.write_parquet("out.parquet", compression="snappy")
    return written()


TRAINED = {name: (train(name), train_in_sklearn(name)) for name in ("logistic", "boosted_trees")}


def tolerance(shape: Shape, algorithm: str = "logistic") -> dict[str, float]:
    """Two fits differ by chance, the less the more rows they have, and trees more than lines."""
    chance = (1 if algorithm == "logistic" else 15) / shape.rows**0.5
    # Predictions sum to about a hundredth of the rows.
    return {"auc": 0.003 + chance, "prediction": shape.rows / 100 * (0.005 + 5 * chance)}


def jobs(shape: Shape) -> list[Job]:
    found = []
    for algorithm, (ours, theirs) in TRAINED.items():
        name, near = algorithm.removeprefix("boosted_"), tolerance(shape, algorithm)
        predict = builds("scored", {"scored.yaml": "predictions: { model: fraud, from: orders }"}, ours)
        for verb, work, act_of_ours, act_of_theirs in [
            ("train", "a fifth of the orders", ours, theirs),
            ("predict", "all of them, stored", predict, Act(predict_in_sklearn, theirs)),
        ]:
            peers = {"scikit-learn": act_of_theirs}
            found.append(Job(f"{verb}-{name}", f"`{algorithm}` on {work}", ORDERS, act_of_ours, peers, tolerance=near))
    return found
