//! What the project and its records show, gathered once for all the tests.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use itertools::Itertools;
use tidegate_core::Duration;
use tidegate_core::words::quoted;
use tidegate_project::{Asset, Check, Kind, Model, Project, Severity, Test};
use tidegate_run::{Past, Result, Runner, past_runs};
use tidegate_store::{Decision, Ledger, Record, Review, Store};

use super::automation::Automation;
use crate::schedule::{Plan, Timetable};

/// Runs on this many days of the last so many are taken to be the work of some scheduler.
const REGULAR: (usize, i64) = (3, 30);

/// The evidence, or what is missing.
pub(super) type Found = std::result::Result<String, String>;

pub(super) struct Evidence<'a> {
    pub project: &'a Project,
    pub store: &'a Store,
    pub automation: Automation,
    /// For each asset that has step tests, whether all of them pass.
    pub passes_tests: BTreeMap<String, bool>,
    /// Each model's last rollback that gave a reason.
    pub rollbacks: BTreeMap<String, Review>,
    ledgers: BTreeMap<&'a str, Arc<Ledger>>,
    is_regular: Found,
}

impl<'a> Evidence<'a> {
    pub fn gather(runner: &Runner<'a>) -> Result<Self> {
        let Runner { project, store, .. } = *runner;
        let (mut passes_tests, mut rollbacks, mut ledgers) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
        for test in project.tests().map_err(|mut problems| problems.0.remove(0))? {
            *passes_tests.entry(test.asset.clone()).or_insert(true) &= runner.test(&test)?.passed;
        }
        for asset in project.assets.values() {
            ledgers.insert(asset.name.as_str(), store.ledger(&asset.name)?);
            let history = if matches!(asset.kind, Kind::Model(_)) { store.history(&asset.name, 0)? } else { vec![] };
            rollbacks.extend(history.into_iter().filter_map(|entry| match entry.record {
                Record::Review(review) if review.decision == Decision::RolledBack && !review.reason.is_empty() => {
                    Some((asset.name.clone(), review))
                }
                _ => None,
            }));
        }
        let (automation, is_regular) = (Automation::of(&project.root), is_regular(project, store)?);
        Ok(Self { project, store, automation, passes_tests, rollbacks, ledgers, is_regular })
    }

    /// A test counts only if it holds for every model, and there is one.
    pub fn of_each_model(&self, look: impl Fn(&Asset, &Model) -> Found) -> Found {
        let found = self.project.assets.values().filter_map(|asset| match &asset.kind {
            Kind::Model(_) if self.store.head(&asset.name).champion.is_none() => {
                Some(Err(format!("train `{}` with `tidegate run`", asset.name)))
            }
            Kind::Model(model) => Some(look(asset, model)),
            _ => None,
        });
        match found.collect_vec() {
            none if none.is_empty() => Err("add a model to the project".to_owned()),
            found => all(found),
        }
    }

    /// `look` is given each table of predictions, the table that it scores, and the model.
    pub fn of_each_prediction(&self, look: impl Fn(&Asset, &str, &Model) -> Found) -> Found {
        self.of_each_model(|Asset { name, .. }, model| {
            let found = self.project.assets.values().filter_map(|table| match &table.kind {
                Kind::Predictions(made) if made.model.value == *name => Some(look(table, &made.from.value, model)),
                _ => None,
            });
            match found.collect_vec() {
                none if none.is_empty() => Err(format!("score new rows with `{name}` in a `predictions` table")),
                found => all(found),
            }
        })
    }

    /// A check is monitoring only if it keeps being run, and its failure reaches someone.
    pub fn monitored(&self, check: Found) -> Found {
        let alerts = match self.project.alerts.is_empty() {
            true => Err("set `alerts`".to_owned()),
            false => Ok("a stop sends an alert".to_owned()),
        };
        all([check, alerts, self.is_regular.clone()])
    }

    /// The asset and all that it is built from.
    pub fn behind(&self, asset: &Asset) -> Vec<&Asset> {
        self.project.select(std::slice::from_ref(&asset.name)).unwrap_or_default()
    }

    pub fn has_rules(&self, table: &str, columns: &[String]) -> std::result::Result<(), String> {
        let bare = columns.iter().filter(|column| !self.has_rule(table, column));
        lacking(bare, |names| format!("in `{table}`, bound {names} with `min`, `max`, `allowed` or `pattern`"))
    }

    /// In this table, or in every column that it is made from.
    fn has_rule(&self, table: &str, column: &str) -> bool {
        let bounds = |check: &Check| match &check.test {
            Test::Min(name, _) | Test::Max(name, _) | Test::Allowed(name, _) | Test::Pattern(name, _) => name == column,
            Test::References { column: name, .. } => name == column,
            Test::Row(sql) => sql.names.contains(column),
            _ => false,
        };
        let Some((asset, ledger)) = self.project.assets.get(table).zip(self.ledgers.get(table)) else { return false };
        // Lineage is from the last build, so only what is still upstream is followed, and that cannot go in a circle.
        let inherits =
            |(input, column): &(String, String)| asset.upstream().contains(input) && self.has_rule(input, column);
        stopping(asset).any(bounds)
            || ledger.notes.lineage.get(column).is_some_and(|from| !from.is_empty() && from.iter().all(inherits))
    }

    /// Of a file that the user says is a test.
    pub fn is_automated(&self, file: &str) -> Found {
        let Some(asset) = self.project.assets.values().find(|asset| asset.file == file) else {
            return self.automation.names(file).map(|found| format!("declared: {found}"));
        };
        let is_condition = |check: &&Check| matches!(check.test, Test::Row(_) | Test::Measure { .. });
        let checks = match quoted(stopping(asset).filter(is_condition).map(|check| &check.name)) {
            none if none.is_empty() => Err(format!("give `{}` `checks` that stop it", asset.name)),
            _ if self.store.head(&asset.name).version == 0 => {
                Err(format!("build `{}` with `tidegate run`", asset.name))
            }
            names => Ok(format!("declared: `{}` must pass {names}", asset.name)),
        };
        all([checks, self.is_regular.clone()])
    }
}

/// The evidence that the project keeps being run, or what is missing.
pub fn is_regular(project: &Project, store: &Store) -> Result<Found> {
    let (now, (least, within)) = (store.now(), REGULAR);
    let is_planned = Plan::of(project).is_ok_and(|plan| !plan.slots.is_empty() && plan.left_out(project).is_empty());
    let next = Timetable::kept(project).ok().and_then(|timetable| timetable.next());
    if is_planned && next.is_some_and(|next| next > now - Duration::days(1)) {
        return Ok(Ok("`tidegate schedule` has been started, and no run is a day overdue".to_owned()));
    }
    let mut days = BTreeSet::new();
    for past in past_runs(store) {
        match past? {
            Past::Run(run) if run.started < now - Duration::days(within) => break,
            Past::Run(run) => days.extend([run.started.date(project.zone)]),
            _ => {}
        }
        if days.len() >= least {
            return Ok(Ok(format!("it has been run on at least {least} of the last {within} days")));
        }
    }
    let first = if is_planned { "" } else { "give every asset a `schedule` and " };
    Ok(Err(format!("{first}start `tidegate schedule`, or run on {least} days of the last {within}")))
}

/// The checks that can stop it.
pub(super) fn stopping(asset: &Asset) -> impl Iterator<Item = &Check> {
    asset.contract.checks.iter().filter(|check| check.severity == Severity::Stop && check.tolerate < 1.0)
}

/// All the evidence, or all that is missing.
pub(super) fn all(found: impl IntoIterator<Item = Found>) -> Found {
    let (shown, missing): (Vec<String>, Vec<String>) = found.into_iter().unique().partition_result();
    if missing.is_empty() { Ok(shown.join("; ")) } else { Err(missing.join("; ")) }
}

pub(super) fn lacking(
    names: impl Iterator<Item = impl AsRef<str>>,
    remedy: impl FnOnce(String) -> String,
) -> std::result::Result<(), String> {
    Some(quoted(names)).filter(|names| !names.is_empty()).map_or(Ok(()), |names| Err(remedy(names)))
}
