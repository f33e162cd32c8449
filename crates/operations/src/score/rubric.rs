//! The 28 tests, and for each what counts as evidence of it.

use std::collections::BTreeMap;

use itertools::Itertools;
use tidegate_core::words::{counted, quoted};
use tidegate_project::{Asset, Check, Drift, Kind, NewColumns, Test as Rule};

use self::Earns::{Declared, Half, Point};
use super::evidence::{Evidence, Found, all, lacking, stopping};

#[derive(Clone, Copy)]
pub(super) struct Test {
    pub id: &'static str,
    pub name: &'static str,
    pub earns: Earns,
}

#[derive(Clone, Copy)]
pub(super) enum Earns {
    Point(fn(&Evidence) -> Found),
    /// The records can show that it was done by hand.
    Half(fn(&Evidence) -> Found),
    /// Nothing that Tidegate sees can show it. This is what to do.
    Declared(&'static str),
}

const fn test(id: &'static str, name: &'static str, earns: Earns) -> Test {
    Test { id, name, earns }
}

#[rustfmt::skip]
pub(super) const AREAS: [(&str, [Test; 7]); 4] = [
    ("data", [
        test("data_1", "Feature expectations are captured in a schema", Point(schema)),
        test("data_2", "All features are beneficial", Declared("measure what each input adds, as `tidegate model explain` does")),
        test("data_3", "No feature's cost is too much", Declared("weigh each input's latency, memory and upkeep against what it adds")),
        test("data_4", "Features adhere to meta-level requirements", Point(no_personal_inputs)),
        test("data_5", "The data pipeline has appropriate privacy controls", Declared("check who can read the store, and that a deletion reaches every copy and model")),
        test("data_6", "New features can be added quickly", Declared("time a new feature from idea to production")),
        test("data_7", "All input feature code is tested", Point(step_tests)),
    ]),
    ("model", [
        test("model_1", "Model specs are reviewed and submitted", Declared("have each model's definition reviewed and committed")),
        test("model_2", "Offline and online metrics correlate", Declared("compare a change in the offline metric with its effect in a live experiment")),
        test("model_3", "All hyperparameters have been tuned", Declared("search over `params`")),
        test("model_4", "The impact of model staleness is known", Declared("score models of several ages on the same recent rows")),
        test("model_5", "A simpler model is not better", Declared("compare the model with a linear one on a few inputs")),
        test("model_6", "Model quality is sufficient on important data slices", Declared("measure the model on each slice that matters")),
        test("model_7", "The model is tested for considerations of inclusion", Declared("compare its inputs and errors across groups of people")),
    ]),
    ("infrastructure", [
        test("infra_1", "Training is reproducible", Point(reproduced)),
        test("infra_2", "Model specs are unit tested", Declared("train on a few made-up rows, and check that the model learns them")),
        test("infra_3", "The ML pipeline is integration tested", Point(integration)),
        test("infra_4", "Model quality is validated before serving", Point(validated)),
        test("infra_5", "The model is debuggable", Declared("trace one odd prediction, as `tidegate model explain --row` does")),
        test("infra_6", "Models are canaried before serving", Declared("give a new version a small share of live traffic first")),
        test("infra_7", "Serving models can be rolled back", Half(rolled_back)),
    ]),
    ("monitoring", [
        test("monitor_1", "Dependency changes result in notification", Point(sources_watched)),
        test("monitor_2", "Data invariants hold for inputs", Point(serving_inputs)),
        test("monitor_3", "Training and serving are not skewed", Point(verified)),
        test("monitor_4", "Models are not too stale", Point(fresh)),
        test("monitor_5", "Models are numerically stable", Point(bounded_predictions)),
        test("monitor_6", "Computing performance has not regressed", Declared("follow training time and memory in `meta.builds`, and serving latency, over time")),
        test("monitor_7", "Prediction quality has not regressed", Point(served_quality)),
    ]),
];

fn schema(evidence: &Evidence) -> Found {
    evidence.of_each_model(|asset, model| {
        evidence.has_rules(&model.from.value, &model.inputs)?;
        Ok(format!("every input of `{}` has a rule on its values", asset.name))
    })
}

fn no_personal_inputs(evidence: &Evidence) -> Found {
    evidence.of_each_model(|asset, model| {
        let marked = evidence.behind(asset).into_iter().flat_map(|table| {
            let private = table.contract.columns.iter().filter(|facts| facts.pii);
            private.map(|facts| format!("{}.{}", table.name, facts.declared.name))
        });
        match (marked.collect_vec(), model.allow_pii.as_slice()) {
            (marked, _) if marked.is_empty() => {
                Err(format!("mark the personal columns behind `{}` as `pii`", asset.name))
            }
            (marked, []) => Ok(format!("`{}` may take nothing made from {}", asset.name, quoted(marked))),
            (_, allowed) => Err(format!("take {} out of `{}` and its `allow_pii`", quoted(allowed), asset.name)),
        }
    })
}

fn step_tests(evidence: &Evidence) -> Found {
    let tested = evidence.of_each_model(|asset, _| {
        let is_code = |table: &&Asset| matches!(table.kind, Kind::Step(_) | Kind::Features(_) | Kind::TrainingSet(_));
        let code = evidence.behind(asset).into_iter().filter(is_code).map(|table| &table.name).collect_vec();
        if code.is_empty() {
            return Err(format!("make the inputs of `{}` in a step, and test that in tests/", asset.name));
        }
        let untested = code.iter().filter(|name| evidence.passes_tests.get(**name) != Some(&true));
        lacking(untested, |names| format!("write step tests that pass for {names}"))?;
        Ok(format!("step tests pass for {}", quoted(code)))
    });
    all([tested, evidence.automation.runs(&["test"], None)])
}

fn reproduced(evidence: &Evidence) -> Found {
    evidence.of_each_model(|asset, _| evidence.automation.runs(&["model", "reproduce", &asset.name], None))
}

fn integration(evidence: &Evidence) -> Found {
    evidence.of_each_model(|asset, _| {
        all([evidence.automation.runs(&["run"], Some(&asset.name)), has_bar(evidence, asset)])
    })
}

fn validated(evidence: &Evidence) -> Found {
    evidence.of_each_model(|asset, _| has_bar(evidence, asset))
}

/// What a model that has learned nothing would get on the same test rows, as far as the latest metrics show it.
fn by_chance(metric: &str, metrics: &BTreeMap<String, f64>) -> Option<f64> {
    let get = |name: &str| metrics.get(name).copied();
    let positives = || Some(get("precision")? * get("positive_share")? / get("recall")?);
    let chance = match metric {
        "auc" => 0.5,
        "r2" => 0.0,
        "precision" | "average_precision" => positives()?,
        "log_loss" => positives().map(|share| -share * share.ln() - (1.0 - share) * (1.0 - share).ln())?,
        // The error of always predicting the mean; for `mae`, roughly.
        "rmse" | "mae" => get(metric)? / (1.0 - get("r2")?).sqrt(),
        // Calling every row positive has a perfect `recall`.
        _ => return None,
    };
    Some(chance).filter(|chance| chance.is_finite())
}

/// A check that a model which has learned nothing would fail.
fn has_bar(evidence: &Evidence, model: &Asset) -> Found {
    let is_bar = |check: &&Check| {
        let Rule::Measure { observed, expected, .. } = &check.test else { return false };
        let number = |word: &str| match word.strip_prefix('$') {
            Some(name) => evidence.project.vars.get(name)?.value.to_string().parse::<f64>().ok(),
            None => word.parse().ok(),
        };
        let (metric, bounds) = (observed.to_lowercase(), expected.split_whitespace().filter_map(number).collect_vec());
        let Some(chance) = by_chance(&metric, &evidence.store.head(&model.name).metrics) else { return false };
        match ["log_loss", "rmse", "mae"].contains(&metric.as_str()) {
            true => expected.starts_with(['<', 'b']) && bounds.last().is_some_and(|most| *most < chance),
            false => expected.starts_with(['>', 'b']) && bounds.first().is_some_and(|least| *least > chance),
        }
    };
    let found = stopping(model).find(is_bar).map(|check| format!("`{}` must pass `{}`", model.name, check.name));
    found.ok_or_else(|| {
        format!("give `{}` a check that chance would fail, as in `auc >= 0.7` or `r2 >= 0.3`", model.name)
    })
}

fn rolled_back(evidence: &Evidence) -> Found {
    evidence.of_each_model(|Asset { name, .. }, _| match evidence.rollbacks.get(name) {
        Some(review) => Ok(format!("`{name}` was rolled back at {}: {}", review.when, review.reason)),
        None => Err(format!("once it has had two champions, practise `tidegate model rollback {name} --reason …`")),
    })
}

fn sources_watched(evidence: &Evidence) -> Found {
    evidence.monitored(evidence.of_each_model(|asset, _| {
        let sources = evidence.behind(asset).into_iter().filter(|table| matches!(table.kind, Kind::Source(_)));
        let is_lax = |source: &&Asset| {
            source.contract.new_columns != NewColumns::Stop
                || source.contract.drift.unwrap_or(source.contract.default_drift) != Drift::Stop
        };
        let lax = sources.filter(is_lax).map(|source| &source.name);
        lacking(lax, |names| format!("let `new_columns` and `drift` stop {names}, as they do by default"))?;
        Ok(format!("a change of columns or of distribution stops any source of `{}`", asset.name))
    }))
}

fn serving_inputs(evidence: &Evidence) -> Found {
    let served = evidence.of_each_prediction(|table, from, model| {
        evidence.has_rules(from, &model.inputs)?;
        Ok(format!("so has every input that `{}` is made from", table.name))
    });
    evidence.monitored(all([schema(evidence), served]))
}

fn verified(evidence: &Evidence) -> Found {
    let features = evidence.of_each_model(|asset, _| {
        let groups = evidence.behind(asset).into_iter().filter(|table| matches!(table.kind, Kind::Features(_)));
        match groups.count() as u64 {
            0 => Err(format!("define the features of `{}` in a feature group", asset.name)),
            count => Ok(format!("`{}` learns from {}", asset.name, counted(count, "feature group"))),
        }
    });
    all([features, evidence.automation.runs(&["features", "verify"], None)])
}

fn fresh(evidence: &Evidence) -> Found {
    evidence.monitored(evidence.of_each_model(|Asset { name, .. }, model| {
        let (table, head) = (&model.from.value, evidence.store.head(name));
        let rule = evidence.project.assets.get(table).into_iter().flat_map(stopping);
        match { rule }.find(|check| matches!(check.test, Rule::FreshWithin(..))) {
            None => Err(format!("give the time column of `{table}` a `fresh_within`")),
            Some(_) if head.champion != Some(head.version) => {
                Err(format!("the champion of `{name}` is not its latest version; train or promote one that can serve"))
            }
            Some(check) => Ok(format!("`{name}` serves its latest version, and `{table}` must pass `{}`", check.name)),
        }
    }))
}

fn bounded_predictions(evidence: &Evidence) -> Found {
    evidence.monitored(evidence.of_each_prediction(|table, _, _| {
        let rules = ["prediction.required", "prediction.min", "prediction.max"];
        match rules.iter().all(|rule| stopping(table).any(|check| check.name == *rule)) {
            true => Ok(format!("a prediction that is NaN or out of bounds stops `{}`", table.name)),
            false => Err(format!("give the column `prediction` of `{}` `required`, `min` and `max`", table.name)),
        }
    }))
}

fn served_quality(evidence: &Evidence) -> Found {
    evidence.monitored(evidence.of_each_prediction(|table, _, model| {
        let compares = |check: &&Check| {
            let Rule::Measure { expect, .. } = &check.test else { return false };
            expect.names.contains("prediction") && expect.names.contains(&model.label)
        };
        let is_below = |other: &&Asset| evidence.behind(other).iter().any(|input| input.name == table.name);
        let mut below = evidence.project.assets.values().filter(|other| stopping(other).any(|check| compares(&check)));
        let found = below.find(is_below).and_then(|other| Some((&other.name, &stopping(other).find(compares)?.name)));
        found.map(|(other, check)| format!("`{other}` must pass `{check}`")).ok_or_else(|| {
            let (table, label) = (&table.name, &model.label);
            format!("in `{table}` or a step after it, add a check on an aggregate of `prediction` and `{label}`")
        })
    }))
}
