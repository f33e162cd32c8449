//! Reads a source's inputs through the intake, and sorts what came into batches for the gate.

use std::collections::{BTreeMap, BTreeSet};

use parking_lot::Mutex;
use serde_json::json;
use tidegate_core::words::{counted, excerpt, quoted};
use tidegate_core::{Calendar, Column, Digest, Instant, Type, schema_of};
use tidegate_project::{NewColumns, Source};
use tidegate_sources::{Delivered, Fault, Input, Learned, Load, Part, Pass};
use tidegate_store::upsert::{origin, with_origin};
use tidegate_store::{Checked, Delivery, Lot, Stage};

use crate::gate::{Batch, Inspector, refusal, unusable, verdict};
use crate::intake::{Gathered, Intake, Keep, numbered};
use crate::job::{Job, column};
use crate::private::private_given;
use crate::{Error, Result};

/// One input that is to be read, and its delivery as it will be recorded.
#[derive(Clone)]
pub(super) struct Reading {
    pub name: String,
    pub delivery: Delivery,
    /// This content has been let in before, so it is not news to `schema` or `drift`.
    pub is_known: bool,
    /// Only the rows of these partitions are still wanted.
    pub only: Option<BTreeSet<Instant>>,
}

/// All that one pass over the inputs gave.
pub(super) struct Read<'a> {
    pub intake: Intake<'a>,
    pub delivered: Vec<Delivered>,
    /// For each input, a row number beyond all of its own.
    pub ends: Vec<u64>,
    pub learned: Learned,
    pub notices: Vec<String>,
}

pub(super) struct Reader<'a> {
    pub job: &'a Job<'a>,
    pub source: &'a Source,
    /// None if nothing will be published.
    pub stage: Option<&'a Stage<'a>>,
    /// A database's cursor column, and how far it had been read.
    pub cursor: Option<(&'a str, Option<i64>)>,
}

impl Reader<'_> {
    /// The inspector is made anew for each pass, so what follows the read runs inside it.
    pub fn read<T>(
        &self,
        inputs: &[Input],
        readings: &[Reading],
        learned: &Learned,
        then: impl FnOnce(Read) -> Result<T>,
    ) -> Result<T> {
        let job = self.job;
        let ignores = job.asset.contract.new_columns == NewColumns::Ignore;
        let mut load =
            Load::plan(inputs, &self.source.reading, learned, job.project.zone, ignores, &job.project.memory)?;
        let private = private_given(job.project, job.store, job.asset, &BTreeMap::new())?;
        loop {
            let columns = load.columns();
            let mut inspector = Inspector::new(job, &columns, &private);
            if self.stage.is_none() {
                inspector = inspector.without_records();
                load.hand_on_at_once();
            }
            if let Some((name, mark)) = self.cursor.filter(|(name, _)| {
                column(&columns, name).is_some_and(|found| found.kind.is_time() || found.kind == Type::Int)
            }) {
                inspector.watched.insert(name.to_owned());
                inspector.cursor = mark.map(|mark| (name.to_owned(), mark));
            }
            // A file that cannot be read has no columns, and its own fault is the one to tell.
            let drops = job.drop_rules(&job.asset.loading.drop, &columns, job.bindings).unwrap_or_else(|error| {
                inspector.unusable.push(unusable("drop", None, error));
                vec![]
            });
            let intake = Intake {
                partitions: self.partitions(&columns),
                ..Intake::new(job, &inspector, drops, self.keep(&columns))?
            };
            // Dropping rows and dividing them among partitions need batches of one schema.
            let is_plain = intake.drops.is_empty() && intake.partitions.is_none();
            let may_pack = |column: &&Column| is_plain && column.kind == Type::Text && inspector.only_judges(column);
            load.leave_packed(columns.iter().filter(may_pack).map(|column| column.name.clone()));
            let (failure, ends) = (Mutex::new(None), Mutex::new(vec![0; inputs.len()]));
            let numbering =
                (self.stage.is_some() && job.asset.loading.upsert.is_some()).then(|| schema_of(&with_origin(&columns)));
            let take = |Part { input, position, batches }: Part| {
                let delivery = &readings[input].delivery;
                let first = delivery.rows.start + position;
                let end = first + batches.iter().map(|batch| batch.num_rows() as u64).sum::<u64>();
                ends.lock().get_mut(input).into_iter().for_each(|greatest| *greatest = end.max(*greatest));
                let batches = numbering
                    .iter()
                    .try_fold(batches, |batches, schema| numbered(batches, schema, origin(delivery.id, first)))?;
                intake.take(Lot { partition: None, delivery: Some(delivery.id) }, first, batches)
            };
            let pass = load
                .read(&job.cancel, &|part| take(part).map_err(|error: Error| *failure.lock() = Some(error)).is_ok());
            if let Pass::Done(delivered) = failure.into_inner().map_or_else(|| Ok(pass?), Err)? {
                let notices = load.notices().into_iter().map(|notice| notice.text).collect();
                return then(Read { intake, delivered, ends: ends.into_inner(), learned: load.learned(), notices });
            }
        }
    }

    pub fn partitions(&self, columns: &[Column]) -> Option<(String, Calendar)> {
        let partition = self.job.asset.loading.partition.as_ref()?;
        let by = column(columns, &partition.by).filter(|by| by.kind.is_time())?;
        Some((by.name.clone(), Calendar { every: partition.every, zone: self.job.project.zone }))
    }

    fn keep(&self, columns: &[Column]) -> Keep<'_> {
        match self.stage {
            Some(_) if self.job.asset.loading.upsert.is_some() => Keep::Held,
            Some(stage) => Keep::Staged(stage),
            None => Keep::Columns(
                columns.iter().filter(|column| crate::gate::looks_again(self.job.asset, column)).cloned().collect(),
            ),
        }
    }
}

/// The batch of one file or fetch, as yet without its rows. `expected` are the columns of the one before.
pub(super) fn file_batch(
    inspector: &Inspector,
    reading: &Reading,
    delivered: &Delivered,
    expected: Option<&BTreeSet<String>>,
) -> Batch {
    let has: BTreeSet<&String> = delivered.columns.iter().collect();
    let is_unreadable = delivered.faults.iter().any(|fault| fault.column.is_none());
    let mut checks: Vec<Checked> =
        delivered.faults.iter().map(|fault| explain(inspector, &reading.name, fault)).collect();
    if !is_unreadable && reading.is_news() && inspector.job.run > 0 {
        let checked = schema(inspector, &has, expected);
        checks.extend(
            (checked.message.is_some() || checks.iter().all(|check| check.name != checked.name)).then_some(checked),
        );
    }
    Batch {
        label: reading.name.clone(),
        fingerprint: Some(reading.delivery.content),
        parts: BTreeSet::from_iter((!reading.is_known).then_some(reading.delivery.content)),
        lacks: inspector
            .columns
            .iter()
            .filter(|column| !has.contains(&column.name))
            .map(|column| column.name.clone())
            .collect(),
        shaped: !is_unreadable && reading.is_news(),
        measured: true,
        drifts: delivered.faults.is_empty() && reading.is_news(),
        checks,
        ..Batch::default()
    }
}

/// The batches of a partitioned source: one for each partition that `gathered` has rows of.
pub(super) fn partition_batches(
    gathered: &Gathered,
    (by, calendar): &(String, Calendar),
    readings: &[Reading],
    is_instant: bool,
) -> Vec<Batch> {
    let readings: BTreeMap<u32, &Reading> = readings.iter().map(|reading| (reading.delivery.id, reading)).collect();
    let lots: Vec<Lot> = gathered.tallies.keys().copied().collect();
    let batch = |lots: &[Lot]| {
        let new = || lots.iter().filter_map(|lot| Some((lot, *readings.get(&lot.delivery?)?)));
        let spans = lots.iter().filter_map(|lot| gathered.tallies[lot].extremes.get(by));
        let covered = spans
            .clone()
            .map(|span| span.1)
            .max()
            .zip(spans.map(|span| span.0).min())
            .map(|(last, first)| last - first);
        let length = lots[0].partition.map(|start| calendar.end_of(start).0 - start.0);
        Batch {
            label: lots[0].partition.map_or_else(|| "rows without a time".to_owned(), |start| calendar.label(start)),
            lots: lots.to_vec(),
            parts: new().map(|(lot, reading)| part(reading, *lot)).collect(),
            measured: true,
            drifts: new().any(|(_, reading)| reading.is_news() || reading.only.is_some()),
            // Rows that span little of their partition are likely the first of it.
            partial: is_instant && covered.zip(length).is_some_and(|(covered, length)| covered < length / 4 * 3),
            ..Batch::default()
        }
    };
    lots.chunk_by(|one, other| one.partition == other.partition).map(batch).collect()
}

/// What a person rejects to set one delivery's rows of one partition aside.
pub(super) fn part(reading: &Reading, lot: Lot) -> Digest {
    Digest::of(&(reading.delivery.content, lot.partition))
}

fn schema(inspector: &Inspector, has: &BTreeSet<&String>, expected: Option<&BTreeSet<String>>) -> Checked {
    let contract = &inspector.job.asset.contract;
    let is_welcome = |name: &str| contract.new_columns != NewColumns::Stop || contract.facts(name).is_some();
    let new: Vec<_> = has
        .iter()
        .filter(|name| expected.is_some_and(|expected| !expected.contains(**name)) && !is_welcome(name))
        .collect();
    let is_missed = |name: &&String| !has.contains(name) && !contract.facts(name).is_some_and(|facts| facts.deprecated);
    let missing: Vec<_> = expected.into_iter().flatten().filter(is_missed).collect();
    let say = |count: usize, what: &str, names: String| {
        (count > 0).then(|| format!("{}: {names}", counted(count as u64, what)))
    };
    let said: Vec<String> = say(new.len(), "new column", quoted(&new))
        .into_iter()
        .chain(say(missing.len(), "missing column", quoted(&missing)))
        .collect();
    let hint = match (new.as_slice(), missing.as_slice()) {
        ([new], [missing]) => {
            Some(format!("if it was only renamed, add `{missing}: {{ aliases: [{new}] }}` under `columns`"))
        }
        _ => None,
    };
    let checked =
        verdict("schema", None, said.is_empty(), json!(new.len() + missing.len()), "the columns of earlier loads");
    Checked { message: (!said.is_empty()).then(|| said.join("; ")), hint, ..checked }
}

fn explain(inspector: &Inspector, file: &str, fault: &Fault) -> Checked {
    let place = fault.place.as_ref().map(|place| format!(" at {place}")).unwrap_or_default();
    let (name, expected, message) = match &fault.column {
        Some(column) => {
            let more = if fault.count > 1 {
                format!(", like {} more", tidegate_core::words::number(fault.count - 1))
            } else {
                String::new()
            };
            let name = if fault.declared { format!("{column}.type") } else { "schema".to_owned() };
            (name, "every value to fit its column's type", format!("`{column}`{place} {}{more}", fault.problem))
        }
        None => ("readable".to_owned(), "a file that can be read", format!("{file}{place} {}", fault.problem)),
    };
    // With no column named, the value could be any of the file's.
    let is_private =
        fault.column.as_ref().map_or(!inspector.private.is_empty(), |column| inspector.private.contains(column));
    let label = fault.column.as_ref().map(|column| format!("{column}=")).unwrap_or_default();
    let example = fault.value.as_ref().filter(|_| !is_private).map(|value| format!("{label}{}", excerpt(value)));
    let line =
        fault.column.as_ref().and_then(|column| inspector.job.asset.contract.facts(column)).map(|facts| facts.line.0);
    Checked { observed: json!(fault.count), example, line, ..refusal(&name, expected, message, fault.hint.clone()) }
}
