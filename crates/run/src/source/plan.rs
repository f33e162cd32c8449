//! What a load of a source will read, forget and carry over.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use tidegate_core::Digest;
use tidegate_core::words::{counted, quoted};
use tidegate_project::{Gone, Origin, Source};
use tidegate_sources::{Found, Input};
use tidegate_store::{Attached, Checked, Delivery, Ledger};

use super::carry::renamed;
use super::cursor::{self, Cursor};
use super::reading::Reading;
use super::supply::{Arrivals, Supply};
use crate::Result;
use crate::decide::Reason;
use crate::gate::refusal;
use crate::job::Job;
use crate::publish::KEPT;
use crate::python;

/// Row numbers have room for twice this, so a name that has had this many rows starts a new delivery.
const MOST_ROWS: u64 = 1 << 40;

pub(super) struct Plan {
    /// With names and stamps brought up to date, and without the deliveries that are being forgotten.
    pub ledger: Ledger,
    pub inputs: Vec<Input>,
    pub readings: Vec<Reading>,
    /// Every stored row is replaced: read again, carried over, or forgotten.
    pub rebuilds: bool,
    pub carried: BTreeMap<u32, Range<u64>>,
    pub forgets: bool,
    pub cursor: Option<Cursor>,
    /// Why the gate stops before anything is read.
    pub refusal: Option<Checked>,
    pub why: Vec<String>,
    pub notices: Vec<String>,
}

pub(super) fn rebuilds(reason: &Reason) -> bool {
    !matches!(reason, Reason::Extent | Reason::Pushed(_) | Reason::Checks)
}

impl Plan {
    pub fn new(job: &Job, source: &Source, supply: Supply) -> Result<Self> {
        let is_limited = source.reading.limit.is_some();
        let (mut ledger, rebuilds) = ((*job.ledger()?).clone(), is_limited || job.because(rebuilds));
        // A few rows are read afresh each time, or they would add up.
        if is_limited {
            (ledger.deliveries, ledger.notes.next_delivery) = Default::default();
        }
        let (inputs, readings, carried, why) = Default::default();
        let mut plan = Self {
            ledger,
            inputs,
            readings,
            rebuilds,
            carried,
            forgets: false,
            cursor: None,
            refusal: None,
            why,
            notices: vec![],
        };
        let (patterns, gone) = match &source.origin {
            Origin::Files { patterns, gone } => (patterns.iter().map(ToString::to_string).collect(), *gone),
            _ => (vec![], Gone::Drop),
        };
        let looks_elsewhere = plan.ledger.notes.patterns.replace(Digest::of(&patterns)) != Some(Digest::of(&patterns));
        plan.why.extend(supply.occasion());
        let stream = match supply {
            Supply::Files(files) => {
                plan.sort_files(
                    job,
                    files,
                    &patterns,
                    if looks_elsewhere && gone == Gone::Stop { Gone::Drop } else { gone },
                )?;
                None
            }
            Supply::Database(database) => {
                plan.cursor = Cursor::load(job, &plan.ledger)?.filter(|_| !rebuilds);

                Some(cursor::input(job, &database, plan.cursor))
            }
            Supply::Python(function) => Some(python::ask_source(job, &function, &plan.ledger.columns)?),
            Supply::Delta(table) => {
                Some(Input::Stream { name: "the Delta table".to_owned(), open: Box::new(move || Ok(table.read()?)) })
            }
        };
        if let Some(input) = stream {
            let others: Vec<String> =
                plan.ledger.deliveries.keys().filter(|name| *name != input.name()).cloned().collect();
            plan.forget(&others, job.asset.loading.upsert.is_none());
            plan.read(job, input, false);
        }
        plan.take_pushes(job)?;
        // A stopped partition keeps the rows of a forgotten delivery, and each load must try again to be rid of them.
        let live: foldhash::HashSet<u32> = plan.ledger.deliveries.values().map(|known| known.id).collect();
        let files = plan.ledger.files.values().filter(|file| KEPT.contains(&file.holds));
        plan.forgets |=
            files.flat_map(|file| &file.segments).filter_map(|part| part.lot.delivery).any(|id| !live.contains(&id));
        if rebuilds {
            plan.carry_the_rest(job);
        }
        plan.relearn(job, source, looks_elsewhere);
        Ok(plan)
    }

    fn sort_files(&mut self, job: &Job, files: Vec<Found>, patterns: &[String], gone: Gone) -> Result<()> {
        let upserts = job.asset.loading.upsert.is_some();
        let (is_empty, arrivals) = (files.is_empty(), Arrivals::sort(files, &mut self.ledger, gone != Gone::Keep)?);
        self.why = arrivals.words(job.project, &self.ledger);
        if gone == Gone::Stop && !arrivals.gone.is_empty() {
            let names = quoted(arrivals.gone.iter().take(5)) + if arrivals.gone.len() > 5 { ", …" } else { "" };
            let message = format!("{} vanished: {names}", counted(arrivals.gone.len() as u64, "loaded file"));
            let hint = format!(
                "put it back, or set `gone: keep`{} under `source` to say what becomes of its rows",
                if upserts { "" } else { " or `gone: drop`" }
            );
            self.refusal = Some(Checked {
                observed: arrivals.gone.len().into(),
                ..refusal("files", "every loaded file to be there", message, Some(hint))
            });
        } else if is_empty && (job.head.version == 0 || self.ledger.notes.patterns != job.ledger()?.notes.patterns) {
            let hint = Some("a path is relative to the folder of tidegate.yaml".to_owned());
            self.refusal =
                Some(refusal("files", "at least one file", format!("no file matches {}", quoted(patterns)), hint));
        }
        self.why.extend(
            (!arrivals.rejected.is_empty())
                .then(|| format!("{} left out", counted(arrivals.rejected.len() as u64, "rejected file"))),
        );
        self.forget(&arrivals.gone, gone == Gone::Drop && !upserts);
        let again = arrivals
            .same
            .into_iter()
            .filter(|file| self.rebuilds || !self.ledger.deliveries[&file.name].held.is_empty());
        let mut files: Vec<_> = again
            .map(|file| (file, true))
            .chain(arrivals.new.into_iter().chain(arrivals.changed).map(|file| (file, false)))
            .collect();
        files.sort_by(|one, other| one.0.name.cmp(&other.0.name));
        files.into_iter().for_each(|(file, is_known)| self.read(job, Input::File(file), is_known));
        Ok(())
    }

    fn forget(&mut self, names: &[String], wanted: bool) {
        for name in names.iter().filter(|_| wanted) {
            self.ledger.deliveries.remove(name);
            self.forgets = true;
        }
    }

    pub(super) fn read(&mut self, job: &Job, input: Input, is_known: bool) {
        let (name, notes) = (input.name().to_owned(), &mut self.ledger.notes);
        if let Some(full) =
            self.ledger.deliveries.get(&name).filter(|known| known.rows.end > MOST_ROWS && !is_known).cloned()
        {
            self.ledger.deliveries.remove(&name);
            self.ledger.deliveries.insert(format!("{name} (earlier, {})", full.id), full.arrived(name.clone()));
        }
        let mut delivery = self.ledger.deliveries.get(&name).cloned().unwrap_or_else(|| {
            notes.next_delivery += 1;
            Delivery { id: notes.next_delivery - 1, ..Delivery::default() }
        });
        let only = Some(std::mem::take(&mut delivery.held)).filter(|_| is_known && !self.rebuilds);
        if !is_known || job.asset.loading.upsert.is_none() && only.is_none() {
            let start = if job.asset.loading.upsert.is_some() { delivery.rows.end } else { 0 };
            delivery.rows = start..start;
        }
        if let Input::File(file) = &input {
            (delivery.size, delivery.stamp) = (file.size, file.settled().then_some(file.stamp));
        }
        self.readings.push(Reading { name, delivery, is_known, only });
        self.inputs.push(input);
    }

    /// An upsert keeps all that a name has ever held; any other source, only what it held last.
    fn carry_the_rest(&mut self, job: &Job) {
        let upserts = job.asset.loading.upsert.is_some();
        let read: BTreeMap<u32, u64> =
            self.readings.iter().map(|reading| (reading.delivery.id, reading.delivery.rows.start)).collect();
        if !upserts && job.ledger().is_ok_and(|stored| stored.deliveries.values().any(|known| known.rows.start > 0)) {
            let version = job.head.version;
            self.notices.push(format!("without `upsert`, rows from files that have been overwritten leave the table; version {version} has them until `gc` takes it"));
        }
        let rows = |known: &Delivery| match read.get(&known.id) {
            Some(start) => 0..if upserts { *start } else { 0 },
            None => (if upserts { 0 } else { known.rows.start })..u64::MAX,
        };
        self.carried = self
            .ledger
            .deliveries
            .values()
            .map(|known| (known.id, rows(known)))
            .filter(|(_, rows)| !rows.is_empty())
            .collect();
    }

    /// What was learned no longer holds once the files are read another way, or are other files altogether.
    fn relearn(&mut self, job: &Job, source: &Source, looks_elsewhere: bool) {
        let notes = &mut self.ledger.notes;
        let method = Some(Digest::of(&(
            &source.origin,
            tidegate_core::settings::Reading { columns: vec![], ..source.reading.clone() },
        )));
        let is_new_method = std::mem::replace(&mut notes.method, method) != method;
        let starts_afresh = looks_elsewhere && self.ledger.deliveries.is_empty();
        if starts_afresh || is_new_method && self.rebuilds && self.carried.is_empty() || job.head.version == 0 {
            (notes.learned, notes.shapes, notes.shape) = Default::default();
            self.ledger.attachments.remove(&Attached::Baseline);
            self.rebuilds = true;
        }
        for shape in &mut notes.shapes {
            *shape = shape.iter().map(|name| renamed(&source.reading, name).clone()).collect::<BTreeSet<_>>();
        }
    }
}
