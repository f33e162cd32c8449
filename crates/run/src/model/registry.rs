//! The `model` commands: what each version is, which one serves, and whether it can be made again.

use std::collections::BTreeMap;

use arrow::array::RecordBatch;
use serde::Serialize;
use tidegate_core::{Column, Digest, Instant};
use tidegate_overflow::{Held, lots};
use tidegate_project::sql::{Expression, TableName};
use tidegate_project::{Asset, Kind, Line, Problem};
use tidegate_store::{Attached, Decision, Holding, Ledger, Moment, Record, Review, Store};

use super::contest::leading;
use super::scoring::LOT_BYTES;
use super::version::{Card, Method, Metrics, Version};
use super::{crown, fit_all};
use crate::engine::Batches;
use crate::intake::{filter, is_true};
use crate::job::Job;
use crate::private::private_columns;
use crate::review::who;
use crate::{Error, Result, Runner, served, tables};

/// `fraud` or `fraud@3`.
#[derive(Clone, Debug)]
pub struct ModelName {
    pub name: String,
    pub version: Option<u64>,
}

#[derive(Debug, Serialize)]
pub struct Listed {
    pub name: String,
    pub version: u64,
    pub fingerprint: Digest,
    pub champion: bool,
    /// When it served: from and, unless it still does, until.
    pub served: Vec<(String, Option<String>)>,
    /// How the champion's served inputs differ from those of its training. Only `model show` looks.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub drift: Vec<String>,
    #[serde(flatten)]
    pub card: Card,
}

#[derive(Debug, Serialize)]
pub struct Reproduced {
    pub name: String,
    pub version: u64,
    pub claim: Claim,
    pub recorded: Metrics,
    pub reproduced: Metrics,
    /// What is not as it was then, such as a library's version.
    pub differences: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Claim {
    BitIdentical,
    WithinSeedSpread,
    Different,
}

/// What is to be explained.
#[derive(Clone, Copy, Debug)]
pub enum Subject<'a> {
    Model,
    /// The one row that meets a condition: in `table`, or else in the one that the version learned from, as it then stood.
    Row {
        condition: &'a str,
        table: Option<&'a str>,
    },
    /// A served row, by its id.
    Prediction(&'a str),
}

#[derive(Debug, Serialize)]
pub struct Explained {
    pub name: String,
    pub version: u64,
    /// The metric that `importance` is a loss of.
    pub metric: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub importance: Option<Vec<(String, f64)>>,
    #[serde(flatten)]
    pub reasons: Option<tidegate_learn::Reasons>,
    /// The explained row's inputs.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub values: BTreeMap<String, String>,
}

impl std::str::FromStr for ModelName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = TableName::new(None, text).ok_or("write a model's name, or a version of it as in `fraud@3`")?;
        Ok(Self { name: name.name, version: name.version })
    }
}

/// Every version of a model, oldest first, without loading what was fitted.
pub fn versions(store: &Store, model: &str) -> Result<Vec<Listed>> {
    let (mut listed, mut serving) = (Vec::<Listed>::new(), None);
    for (at, update) in store.history(model, 0)?.into_iter().filter_map(|entry| Some((entry.at, entry.update?))) {
        if let Some(Some(card)) = update.change.attachments.get(&Attached::Card) {
            let holder = Ledger { attachments: BTreeMap::from([(Attached::Card, card.clone())]), ..Ledger::default() };
            let (card, _): (Card, Method) =
                serde_json::from_slice(&store.attachment(&holder, Attached::Card)?.unwrap_or_default())
                    .map_err(Error::compute)?;
            listed.push(Listed {
                name: model.to_owned(),
                version: update.head.version,
                fingerprint: update.head.fingerprint,
                champion: false,
                served: vec![],
                drift: vec![],
                card,
            });
        }
        if std::mem::replace(&mut serving, update.head.champion) != serving {
            for version in &mut listed {
                version
                    .served
                    .last_mut()
                    .filter(|(_, until)| until.is_none())
                    .into_iter()
                    .for_each(|(_, until)| *until = Some(at.to_string()));
                version.champion = serving == Some(version.version);
                version.served.extend(version.champion.then(|| (at.to_string(), None)));
            }
        }
    }
    Ok(listed)
}

impl Runner<'_> {
    /// By default the champion: now, or `at` a past time.
    pub fn show_model(&self, model: &ModelName, at: Option<Instant>) -> Result<Listed> {
        let name = self.model(model)?;
        let then = at.map(|at| {
            self.store
                .past(&name.name, Moment::Time(at))?
                .and_then(|(head, _)| head.champion)
                .ok_or_else(|| Error::wrong(format!("`{}` had no champion at {at}", name.name)))
        });
        let number = Version::load(self.store, &name.name, model.version.or(then.transpose()?))?.number;
        let listed = versions(self.store, &name.name)?
            .into_iter()
            .find(|listed| listed.version == number)
            .ok_or_else(|| Error::wrong(format!("version {number} is not a model")))?;
        let drift = if listed.champion { served::drift::notices(self.project, self.store, &name.name) } else { vec![] };
        Ok(Listed { drift, ..listed })
    }

    /// Makes a version the champion: the one named, or else the latest. With `back`, the one before the present.
    pub fn promote(&self, model: &ModelName, back: bool, reason: &str, by: Option<String>) -> Result<Review> {
        let name = &self.model(model)?.name;
        let (mut head, mut ledger) = ((*self.store.head(name)).clone(), (*self.store.ledger(name)?).clone());
        let wanted = match model.version {
            None if back => Some(
                ledger
                    .notes
                    .champions
                    .pop()
                    .ok_or_else(|| Error::wrong(format!("`{name}` has had no champion before this one")))?,
            ),
            named => named.or(Some(head.version).filter(|latest| *latest > 0)),
        };
        let version = Version::load(self.store, name, wanted)?;
        let number = version.number;
        if head.champion == Some(number) {
            return Err(Error::wrong(format!("version {number} of `{name}` is the champion already")));
        }
        if back && versions(self.store, name)?.iter().all(|listed| listed.version != number || listed.served.is_empty())
        {
            let hint = format!("`tidegate model promote {name}@{number}` makes it the champion");
            return Err(Problem::new(format!("version {number} of `{name}` has never served")).hint(hint).into());
        }
        if back {
            // The version that is rolled back is not one to come back to.
            head.champion = None;
            ledger.notes.champions.retain(|earlier| *earlier != number);
        }
        crown(&mut head, &mut ledger, &version)?;
        let decision = if back { Decision::RolledBack } else { Decision::Promoted };
        let review = Review {
            asset: name.clone(),
            decision,
            batches: vec![format!("version {number}")],
            who: who(self.project, by),
            when: self.store.now(),
            reason: reason.to_owned(),
        };
        self.store.stage(name, &self.cancel).commit(Record::Review(review.clone()), head, ledger)?;
        Ok(review)
    }

    /// Trains a version again from its record and its pinned rows. Nothing of today's files is used or changed.
    pub fn reproduce(&self, model: &ModelName) -> Result<Reproduced> {
        self.with_version(model, |job, version| {
            let (card, method) = (&version.card, &version.method);
            let sides = version.sides(job)?;
            let (fitted, by_seed) = fit_all(
                job,
                method,
                &tidegate_learn::Recipe { seeds: card.settings.seeds[..1].to_vec(), ..card.settings.clone() },
                &sides,
            )?;
            let (recorded, reproduced, metric) = (card.by_seed[0].clone(), by_seed[0].clone(), leading(card.task));
            // Two pickles of one model can differ, so a Python model is held to the bits of its predictions.
            let bits = |fitted| {
                let of_lot = |lot: &[Held]| {
                    let rows = lot.iter().map(Held::read).collect::<Result<Vec<_>, _>>()?;
                    let predictions = method.predict(job, fitted, card.task, &rows)?;
                    Ok(Digest::of(&Vec::from_iter(predictions.into_iter().map(f64::to_bits))))
                };
                lots(&sides.test, LOT_BYTES, Held::bytes).into_iter().map(of_lot).collect::<Result<Vec<_>>>()
            };
            let is_identical = if method.script.is_some() {
                recorded == reproduced && bits(&fitted)? == bits(&version.fitted)?
            } else {
                fitted.bytes()? == version.fitted.bytes()?
            };
            // Another platform's rounding moves a metric by far less than this.
            let spread = card.spread.get(metric).map_or(0.0, |spread| 3.0 * spread).max(1e-6);
            let claim = match recorded.get(metric).zip(reproduced.get(metric)) {
                _ if is_identical => Claim::BitIdentical,
                Some((then, now)) if (then - now).abs() <= spread => Claim::WithinSeedSpread,
                _ => Claim::Different,
            };
            let now = super::libraries(job);
            let changed = card.libraries.iter().filter(|(name, then)| now.get(*name) != Some(then));
            let mut differences: Vec<String> = changed
                .map(|(name, then)| {
                    format!("{name} was {then}, and is {}", now.get(name).map_or("absent", String::as_str))
                })
                .collect();
            differences
                .extend((card.platform != super::platform()).then(|| format!("the platform was {}", card.platform)));
            let table = &card.data[0];
            let now = job.store.past(&table.asset, Moment::Version(table.version))?;
            let is_erased = now.is_some_and(|(head, _)| head.fingerprint != table.fingerprint);
            differences.extend(is_erased.then(|| format!("rows of `{}` have been erased since", table.asset)));
            Ok(Reproduced {
                name: job.asset.name.clone(),
                version: version.number,
                claim,
                recorded,
                reproduced,
                differences,
            })
        })
    }

    /// Which inputs matter to a version, or why it gives one row its prediction.
    pub fn explain(&self, model: &ModelName, subject: Subject) -> Result<Explained> {
        let logged = if let Subject::Prediction(id) = subject { Some(self.logged(model, id)?) } else { None };
        let version = logged.as_ref().map_or(model.version, |(header, _)| Some(header.version));
        self.with_version(&ModelName { version, ..model.clone() }, |job, version| {
            let (card, inputs) = (&version.card, &version.method.inputs);
            let sides = version.sides(job)?;
            let predict = |rows: &[RecordBatch]| Ok(version.predict(job, rows)?);
            let mut explained = Explained {
                name: job.asset.name.clone(),
                version: version.number,
                metric: leading(card.task),
                importance: None,
                reasons: None,
                values: BTreeMap::new(),
            };
            let own = TableName { version: Some(card.data[0].version), ..TableName::published(&card.data[0].asset) };
            let (table, row, mut private) = match (subject, logged) {
                (_, Some((header, row))) => (own, row, header.private),
                (Subject::Row { condition, table }, _) => {
                    let table = table
                        .map_or(Some(own), |name| TableName::new(None, name))
                        .ok_or_else(|| Error::wrong("`--from` takes a table, or a version as in `orders@3`"))?;
                    let row = tidegate_store::select(&one_row(job, &table, condition, inputs)?, inputs)?;
                    (table, row, Default::default())
                }
                _ => {
                    let importance = Some(tidegate_learn::importance(&card.settings, &sides, &predict, job.limits())?);
                    return Ok(Explained { importance, ..explained });
                }
            };
            if let Some(asset) = job.project.assets.get(&table.name) {
                private.extend(private_columns(job.project, job.store, asset)?);
            }
            for input in inputs.iter().map(|input| &input.name) {
                let value = if private.contains(input) {
                    served::HIDDEN.to_owned()
                } else {
                    arrow::util::display::array_value_to_string(&row[input.as_str()], 0)?
                };
                explained.values.insert(input.clone(), value);
            }
            Ok(Explained {
                reasons: Some(tidegate_learn::reasons(&card.settings, &sides, &row, &predict)?),
                ..explained
            })
        })
    }

    fn logged(&self, model: &ModelName, id: &str) -> Result<(served::Header, RecordBatch)> {
        let name = self.model(model)?.name;
        let (header, row) = served::find(self.store, &name, id)?.ok_or_else(|| {
            Problem::new(format!("the log of `{name}` has no prediction `{id}`"))
                .hint("`meta.predictions` lists them; `gc` deletes those older than `retain`".to_owned())
        })?;
        match model.version.filter(|named| *named != header.version) {
            Some(named) => Err(Error::wrong(format!("version {} made that prediction, not {named}", header.version))),
            None => Ok((header, row)),
        }
    }

    /// The rows with a `prediction` column added. `source` says where they are from.
    pub fn predict(
        &self,
        model: &ModelName,
        columns: &[Column],
        rows: Vec<Held>,
        source: &str,
    ) -> Result<(Vec<Column>, Batches)> {
        self.with_version(model, |job, version| {
            Ok(super::Scoring::new(job, version, columns, source)?.beside(rows)?.into_batches())
        })
    }

    pub(crate) fn with_version<T>(
        &self,
        model: &ModelName,
        work: impl FnOnce(&Job, &Version) -> Result<T>,
    ) -> Result<T> {
        let asset = self.model(model)?;
        let version = Version::load(self.store, &asset.name, model.version)?;
        let as_of = Instant::parse(&version.card.as_of, self.project.zone).map_err(Error::compute)?;
        work(
            &self.job(&asset, &crate::engine::Bindings { as_of, ..self.bindings() }, &Default::default(), &[], 0),
            &version,
        )
    }

    /// A model is known by the store, so that it outlives its file.
    fn model(&self, model: &ModelName) -> Result<Asset> {
        let is_model = |name: &&String| self.store.head(name).champion.is_some();
        let declared = self.project.assets.get(&model.name).filter(|asset| matches!(asset.kind, Kind::Model(_)));
        if declared.is_none() && !is_model(&&model.name) {
            let stored = self.store.assets();
            let hint = tidegate_core::words::suggest(&model.name, stored.iter().filter(is_model).map(String::as_str));
            return Err(Problem::new(format!("there is no model named `{}`", model.name)).hint(hint).into());
        }
        Ok(Asset {
            name: model.name.clone(),
            ..Asset::standalone(&model.name, "", self.project.zone, &self.project.env)?
        })
    }
}

fn one_row(job: &Job, table: &TableName, condition: &str, inputs: &[Column]) -> Result<RecordBatch> {
    let (_, ledger) = tables::find(job.store, table, None)?;
    inputs
        .iter()
        .try_for_each(|input| crate::job::need(&ledger.columns, &input.name, "inputs", &table.name).map(drop))?;
    let unplaced = |error| {
        if let Error::Wrong(problem) = error { Problem { file: None, line: None, ..problem }.into() } else { error }
    };
    let test =
        job.condition(&Expression::parse(condition, Line(0))?.sql, &ledger.columns, job.bindings).map_err(unplaced)?;
    let found = job.store.scan(&ledger.pieces(&[Holding::Table]), &ledger.columns, |_, batch| {
        // A condition may pick the whole table, whose rows are then only counted.
        let picked = is_true(&test.evaluate(&batch)?);
        let rows = picked.count_set_bits();
        Ok::<_, Error>((rows, (rows == 1).then(|| filter(&batch, picked)).transpose()?))
    })?;
    let (counts, lone): (Vec<usize>, Vec<_>) = found.into_iter().flatten().unzip();
    match (counts.into_iter().sum::<usize>(), lone.into_iter().flatten().next()) {
        (1, Some(row)) => Ok(row),
        (rows, _) => Err(Error::wrong(format!("`{condition}` must pick one row of `{table}`, and it picks {rows}"))),
    }
}
