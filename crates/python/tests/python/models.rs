//! Fitting estimators and predicting with them.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Float64Array, Int64Array, StringArray};
use tidegate_core::Cancel;
use tidegate_python::{Context, Error, Frame};

use crate::{Folder, cold, context, frame, script, warm};

fn inputs() -> [(&'static str, ArrayRef); 3] {
    [
        ("x", Arc::new(Float64Array::from(vec![-2.0, -1.0, 1.0, 2.0]))),
        ("n", Arc::new(Int64Array::from(vec![Some(1), None, None, Some(1)]))),
        ("city", Arc::new(StringArray::from(vec!["a", "b", "b", "a"]))),
    ]
}

fn train() -> Frame {
    let label: ArrayRef = Arc::new(BooleanArray::from(vec![false, false, true, true]));
    frame(inputs().into_iter().chain([("y", label)]))
}

fn fit_and_predict(text: &str, classes: bool) -> Result<Vec<f64>, Error> {
    let (workers, model, cancel) = (warm(), script(text), Cancel::default());
    let (fitted, _) = workers.fit(&model, &train(), &context(), &cancel)?;
    workers.predict(&model, &fitted, &frame(inputs()), classes, &cancel)
}

#[test]
fn an_ordinary_pipeline_gives_the_probability_of_true() {
    let text = "
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
def step(train):
    columns = make_column_transformer((OneHotEncoder(), ['city']), remainder=SimpleImputer())
    return make_pipeline(columns, LogisticRegression()).fit(train[['n', 'city', 'x']], train['y'])";
    let chances = fit_and_predict(text, true).unwrap();
    assert!(chances.is_sorted() && 0.0 < chances[0] && chances[1] < 0.5 && chances[2] > 0.5, "{chances:?}");
    assert_eq!(fit_and_predict(text, false).unwrap(), [0.0, 0.0, 1.0, 1.0]);
}

#[test]
fn the_users_own_classes_load_in_another_worker() {
    let project = Folder::new();
    project.write("assets/_scale.py", "class Scale:\n    by = 10");
    let text = "
from _scale import Scale
class Model:
    def __init__(self): self.scale = Scale()
    def predict(self, rows): return [x * self.scale.by for x in rows.column('x').to_pylist()]
def step(train: 'pa.Table'): return Model()";
    let (model, cancel) = (project.read(text).unwrap(), Cancel::default());
    let (fitted, _) = warm().fit(&model, &train(), &context(), &cancel).unwrap();
    assert_eq!(cold().predict(&model, &fitted, &frame(inputs()), false, &cancel).unwrap(), [-20.0, -10.0, 10.0, 20.0]);
}

#[test]
fn missing_integers_reach_an_estimator_as_nan() {
    let text = "
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier
def step(train):
    columns = make_column_transformer(('passthrough', ['n', 'x']))
    return make_pipeline(columns, DecisionTreeClassifier()).fit(train.drop(columns='y'), train['y'])";
    assert_eq!(fit_and_predict(text, true).unwrap(), [0.0, 0.0, 1.0, 1.0]);
}

#[test]
fn parallel_jobs_are_sent_the_users_code() {
    let text = "
from joblib import Parallel, delayed
def double(x): return 2 * x
class Model:
    def predict(self, rows): return Parallel(n_jobs=2)(delayed(double)(x) for x in rows['x'])
def step(train): return Model()";
    assert_eq!(fit_and_predict(text, false).unwrap(), [-4.0, -2.0, 2.0, 4.0]);
}

#[test]
fn the_seed_decides_the_fit() {
    let text = "
import random, numpy
class Model:
    def predict(self, rows): pass
def step(train):
    model = Model()
    model.draws = [random.random(), numpy.random.rand()]
    return model";
    let fit = |seed| warm().fit(&script(text), &train(), &Context { seed, ..context() }, &Cancel::default()).unwrap().0;
    assert_eq!(fit(u64::MAX), fit(u64::MAX));
    assert_ne!(fit(1), fit(2));
}

#[test]
fn a_model_that_saw_one_class_never_predicts_the_other() {
    let text = "
from sklearn.dummy import DummyClassifier
def step(train): return DummyClassifier().fit(train[['x']][:2], train['y'][:2])";
    assert_eq!(fit_and_predict(text, true).unwrap(), [0.0; 4]);
}

#[test]
fn an_unusable_estimator_is_explained() {
    let cases = [
        ("None", "0", "neither `predict`"),
        ("Model(lambda: 1)", "0", "cannot be pickled"),
        ("Model(1)", "[1.0]", "shape (1,) for 4 rows"),
        ("Model(1)", "rows['city']", "not numbers"),
        ("Model(1)", "rows['x'] * float('nan')", "NaN"),
    ];
    for (model, predictions, expected) in cases {
        let text = format!(
            "
class Model:
    def __init__(self, part): self.part = part
    def predict(self, rows): return {predictions}
def step(train): return {model}"
        );
        let error = fit_and_predict(&text, false).unwrap_err();
        assert!(matches!(&error, Error::Setup(said) if said.contains(expected)), "{error:?}");
    }
}
