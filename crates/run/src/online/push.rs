//! Takes pushed rows for one source: checks them, syncs them to its log, and merges them into its groups.
//!
//! Invariant: a push is taken whole or not at all, and the log has it before any store does. So a store is never
//! ahead of the log, and one that is behind catches up from it.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use arrow::array::{RecordBatch, new_null_array};
use arrow::compute::concat_batches;
use parking_lot::Mutex;
use serde_json::{Map, Value};
use tidegate_core::words::{excerpt, quoted};
use tidegate_core::{Column, Type, Zone, schema_of};
use tidegate_online::{Header, Update};
use tidegate_project::{Asset, Contract, Env, Kind, NewColumns, Origin, Project};
use tidegate_sources::Learned;
use tidegate_store::{Ledger, Store};

use super::backdating::{Told, judge};
use super::changes::Change;
use super::inlet::{Inlet, Kept};
use super::log::Log;
use super::replay::{revisions, unseen};
use super::route::Route;
use super::waiting::{consumed, is_pushed};
use super::{Group, LOCK, Refusal, column_of_json, lock};
use crate::erase::Marked;
use crate::{Error, Result, Runner};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pushed {
    pub rows: usize,
    /// Those of them that a `drop` rule or an erasure keeps out of the table.
    pub dropped: usize,
}

pub(super) struct Source {
    name: String,
    columns: Vec<Column>,
    contract: Contract,
    /// The texts that are missing values in its files.
    missing: Vec<String>,
    inlet: Inlet,
    next_erasure: PathBuf,
    erased: Marked,
    project: Project,
    pub log: Log,
    /// The rows that its table has had are numbered below this.
    consumed: u64,
    lock: PathBuf,
    zone: Zone,
    env: Env,
    /// Pushes queue while one of them writes, and the next to have the turn writes them all.
    queue: Mutex<Vec<Queued>>,
    turn: Mutex<()>,
}

struct Queued {
    batch: RecordBatch,
    told: Vec<Told>,
    receipt: Arc<OnceLock<Result<(), Refusal>>>,
}

impl Source {
    pub fn new(runner: &Runner, asset: &Asset) -> Result<Self> {
        let ledger = runner.store.ledger(&asset.name)?;
        Ok(Self {
            name: asset.name.clone(),
            columns: ledger.columns.clone(),
            contract: asset.contract.clone(),
            missing: missing_texts(asset, &ledger),
            inlet: Inlet::new(runner, asset, &ledger.columns)?,
            next_erasure: runner.store.next_erasure()?,
            project: runner.project.clone(),
            erased: Marked::load(runner.project, runner.store, &asset.name)?,
            log: Log::new(runner.store, &asset.name),
            consumed: consumed(&ledger),
            lock: runner.store.local(LOCK),
            zone: runner.project.zone,
            env: runner.project.env.clone(),
            queue: Mutex::default(),
            turn: Mutex::default(),
        })
    }

    /// `groups` are those that its rows reach.
    pub fn push(
        &self,
        store: &Store,
        groups: &[(&Group, &Route)],
        frame: &Map<String, Value>,
    ) -> Result<Pushed, Refusal> {
        let sent = self.read(frame)?;
        // Not even the log may have the rows of a person who has been erased.
        let batch = self.erased.without(&sent).map_err(|error| Refusal::BadRequest(error.to_string()))?;
        let batch = batch.unwrap_or_else(|| sent.clone());
        let check = || {
            let kept = self.inlet.keep(Kept::all(&batch))?;
            self.inlet.check(&kept)?;
            groups.iter().try_for_each(|(group, route)| route.events(&group.reader, kept.clone(), true).map(drop))?;
            let told = groups.iter().map(|(group, route)| Told::new(group, route, &kept)).collect::<Result<_>>()?;
            Ok((Pushed { rows: sent.num_rows(), dropped: sent.num_rows() - kept.places.len() }, told))
        };
        let (pushed, told) =
            check().map_err(|error: Error| Refusal::BadRequest(self.env.redact(&error.to_string())))?;
        if batch.num_rows() == 0 {
            return Ok(pushed);
        }
        let receipt = Arc::new(OnceLock::new());
        self.queue.lock().push(Queued { batch, told, receipt: receipt.clone() });
        let _turn = self.turn.lock();
        if receipt.get().is_none() {
            let queued = std::mem::take(&mut *self.queue.lock());
            let outcome = self.write(store, groups, &queued);
            let outcome = outcome.map_err(|error| Refusal::Unavailable(self.env.redact(&error.to_string())));
            queued.iter().for_each(|push| drop(push.receipt.set(outcome.clone())));
        }
        let lost = || Err(Refusal::Unavailable("the push was cut short; send it again".to_owned()));
        receipt.get().cloned().unwrap_or_else(lost).map(|()| pushed)
    }

    /// A push that is refused here gets its receipt at once, and the others go on without it.
    fn write(&self, store: &Store, groups: &[(&Group, &Route)], queued: &[Queued]) -> Result<()> {
        let _turn = lock(&self.lock)?;
        let header = |(group, _): &(&Group, _)| group.header().map_err(|error| Error::from(group.refusal(error)));
        let headers = groups.iter().map(header).collect::<Result<Vec<_>>>()?;
        let mut batches = Vec::new();
        for (push, refusal) in queued.iter().zip(judge(groups, &Vec::from_iter(queued.iter().map(|push| &*push.told)))?)
        {
            match refusal {
                Some(refusal) => drop(push.receipt.set(Err(refusal))),
                None => batches.push(&push.batch),
            }
        }
        let mut batch = concat_batches(&schema_of(&self.columns), batches)?;
        // An erasure that has begun since this server last looked may already have been through the log.
        if self.next_erasure.exists() {
            batch = Marked::load(&self.project, store, &self.name)?.without(&batch)?.unwrap_or(batch);
        }
        if batch.num_rows() == 0 {
            return Ok(());
        }
        let rows = self.log.append(&batch, headers.iter().map(|header| header.pushed).fold(self.consumed, u64::max))?;
        for ((group, route), before) in groups.iter().zip(headers) {
            let records = match before.pushed == rows.start {
                true => vec![(rows.clone(), batch.clone())],
                false => unseen(store, &self.name, &self.log, before.pushed)?,
            };
            let (revisions, signs) = revisions(&self.inlet, group, route, &records, before.horizon);
            let update = Update::change(&*group.lookups.store, before, Header { pushed: rows.end, ..before });
            Change::from((revisions, signs)).apply(group, update, None)?;
        }
        Ok(())
    }

    /// A frame has each column's values in a list.
    fn read(&self, frame: &Map<String, Value>) -> Result<RecordBatch, Refusal> {
        let refuse = |message: String| Err(Refusal::BadRequest(message));
        let (mut arrays, mut count) = (vec![None; self.columns.len()], None);
        for (heading, values) in frame {
            let (name, shown) = (Column::name_for(heading), excerpt(heading));
            let is_it = |column: &Column| {
                column.name == name
                    || self.contract.facts(&column.name).is_some_and(|facts| facts.declared.aliases.contains(&name))
            };
            let Some(values) = values.as_array() else {
                return refuse(format!("`{shown}` must be a list, with a value for each row"));
            };
            match self.columns.iter().position(is_it) {
                _ if *count.get_or_insert(values.len()) != values.len() => {
                    return refuse(format!("`{shown}` has another number of values than the columns before it"));
                }
                Some(place) if arrays[place].is_some() => return refuse(format!("`{shown}` is given twice")),
                Some(place) => {
                    let column = &self.columns[place];
                    let is_missing =
                        |value: &Value| column.kind == Type::Text && self.missing.iter().any(|it| value == it);
                    let values = values.iter().map(|value| if is_missing(value) { &Value::Null } else { value });
                    arrays[place] = Some(column_of_json(values, column, self.zone)?);
                }
                None if self.contract.new_columns == NewColumns::Ignore => {}
                None => return refuse(format!("`{}` has no column `{shown}`, and a push cannot add one", self.name)),
            }
        }
        let is_missed = |(column, array): &(&Column, &Option<_>)| {
            array.is_none() && !self.contract.facts(&column.name).is_some_and(|facts| facts.deprecated)
        };
        let missing: Vec<_> =
            self.columns.iter().zip(&arrays).filter(is_missed).map(|(column, _)| &column.name).collect();
        if !missing.is_empty() {
            return refuse(format!("the push lacks {}; send null for a value that is missing", quoted(missing)));
        }
        let blank = |column: &Column| new_null_array(&column.kind.arrow(), count.unwrap_or(0));
        let arrays =
            arrays.into_iter().zip(&self.columns).map(|(array, column)| array.unwrap_or_else(|| blank(column)));
        RecordBatch::try_new(schema_of(&self.columns), arrays.collect())
            .map_err(|error| Refusal::BadRequest(error.to_string()))
    }
}

/// A row must be the same whether it is pushed or comes in tonight's file. A push's text is as a quoted cell's.
fn missing_texts(asset: &Asset, ledger: &Ledger) -> Vec<String> {
    let Kind::Source(source) = &asset.kind else { return vec![] };
    let mut files = ledger.deliveries.iter().filter(|(_, delivery)| !is_pushed(delivery));
    if !matches!(source.origin, Origin::Files { .. }) || !files.all(|(name, _)| tidegate_sources::is_text(name)) {
        return vec![];
    }
    let learned: Learned = serde_json::from_value(ledger.notes.learned.clone()).unwrap_or_default();
    let words = source.reading.nulls.as_deref().unwrap_or(learned.nulls());
    words.iter().cloned().chain([String::new()]).collect()
}
