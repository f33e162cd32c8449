//! One load of a source: its passes, and what they teach.

use tidegate_core::settings::Reading;
use tidegate_core::{Cancel, Column, Digest, Duration, Memory, Type, Zone};

use crate::fault::Flaw;
use crate::pass::{Opened, Reader};
use crate::plan::{Evidence, Plan};
use crate::rows::Findings;
use crate::settings::Settings;
use crate::{Delivered, Error, Found, Input, Learned, Notice, Part, Pass};

/// A file may change under this many passes, and a stream change the plan in this many, before the load fails.
const PATIENCE: u32 = 5;

pub struct Load<'a> {
    inputs: &'a [Input],
    settings: Settings<'a>,
    before: Learned,
    /// For each input.
    evidence: Vec<Evidence>,
    stamps: Vec<Digest>,
    opened: Vec<Opened>,
    plan: Plan,
    notices: Vec<Notice>,
    passes: u32,
}

impl<'a> Load<'a> {
    /// Looks at headers and samples. With `ignore_new`, columns that are neither learned nor declared are left out,
    /// once something has been learned.
    pub fn plan(
        inputs: &'a [Input],
        reading: &'a Reading,
        learned: &Learned,
        zone: Zone,
        ignore_new: bool,
        memory: &Memory,
    ) -> Result<Self, Error> {
        let mut load = Self {
            inputs,
            settings: Settings::new(reading, learned, zone, ignore_new, memory)?,
            before: learned.clone(),
            evidence: Vec::new(),
            stamps: Vec::new(),
            opened: inputs.iter().map(|_| Opened::default()).collect(),
            plan: Plan::default(),
            notices: Vec::new(),
            passes: 0,
        };
        load.sample(&Cancel::default())?;
        Ok(load)
    }

    /// Learned columns, and then new ones in the order in which they appear. Every batch has exactly these.
    pub fn columns(&self) -> Vec<Column> {
        self.plan.columns()
    }

    /// Lets these text columns come as dictionaries or as views, where that spares a copy of each value. Batches then
    /// differ in their schemas, and `conform` gives the usual layout.
    pub fn leave_packed(&mut self, names: impl IntoIterator<Item = String>) {
        self.settings.packed = names.into_iter().collect();
    }

    /// Makes each batch a part, for rows that will not become a file. They are then judged while they are in the cache.
    pub fn hand_on_at_once(&mut self) {
        self.settings.is_prompt = true;
    }

    /// Reads all inputs, calling `sink` from rayon's threads. If it returns false, the read is abandoned.
    pub fn read(&mut self, cancel: &Cancel, sink: &(dyn Fn(Part) -> bool + Sync)) -> Result<Pass, Error> {
        self.passes += 1;
        let reader = Reader::new(self.inputs, &self.settings, &self.plan, cancel, Some(sink), self.passes == 1);
        let (mut outcomes, complete) = reader.read(&self.opened)?;
        if let Some(changed) = self.changed(&outcomes)? {
            if self.passes >= PATIENCE {
                return Err(Error::Changing { name: changed.name().to_owned() });
            }
            cancel.sleep(Duration(50_000 * i64::from(self.passes - 1).pow(2)))?;
            self.sample(cancel)?;
            return Ok(Pass::Again);
        }
        let mut present = Vec::new();
        for (evidence, (findings, _)) in self.evidence.iter_mut().zip(&mut outcomes) {
            present.push(findings.evidence.columns.keys().cloned().collect());
            // Text that was known to be text was not looked at again, so earlier sightings still count.
            let earlier = std::mem::replace(evidence, std::mem::take(&mut findings.evidence));
            evidence.merge(earlier);
        }
        let next = Plan::new(&self.settings, &self.before, &self.evidence);
        let stands = complete && self.plan.agrees(&next, &self.evidence);
        self.plan = next;
        self.notices.clear();
        if stands {
            let each = self.inputs.iter().zip(outcomes).zip(present);
            Ok(Pass::Done(each.map(|((input, outcome), columns)| self.delivered(input, outcome, columns)).collect()))
        } else if self.passes < 2 * PATIENCE {
            Ok(Pass::Again)
        } else {
            Err(Error::read("the source", "its columns differ each time that it is read"))
        }
    }

    /// What was learned before, with what this load has shown so far.
    pub fn learned(&self) -> Learned {
        self.plan.learned.clone()
    }

    pub fn notices(&self) -> Vec<Notice> {
        [self.plan.notices.as_slice(), &self.notices].concat()
    }

    fn sample(&mut self, cancel: &Cancel) -> Result<(), Error> {
        let stamp = |input: &Input| {
            if let Input::File(found) = input { found.stamp_now() } else { Ok(Digest(0)) }
        };
        let files =
            self.inputs.iter().filter_map(|input| if let Input::File(found) = input { Some(found) } else { None });
        Found::fetch_small(files.filter(|_| self.settings.reading.limit.is_none()))?;
        self.stamps = self.inputs.iter().map(stamp).collect::<Result<_, Error>>()?;
        let (outcomes, _) =
            Reader::new(self.inputs, &self.settings, &Plan::default(), cancel, None, false).read(&self.opened)?;
        self.evidence = outcomes.into_iter().map(|(findings, _)| findings.evidence).collect();
        self.evidence.resize_with(self.inputs.len(), Evidence::default);
        self.plan = Plan::new(&self.settings, &self.before, &self.evidence);
        Ok(())
    }

    /// A file that is no longer the one that was sampled and read.
    fn changed(&self, outcomes: &[(Findings, Digest)]) -> Result<Option<&'a Input>, Error> {
        for ((input, stamp), (_, content)) in self.inputs.iter().zip(&self.stamps).zip(outcomes) {
            let Input::File(found) = input else { continue };
            let trusted = found.settled() && found.stamp == *stamp || self.settings.reading.limit.is_some();
            if found.stamp_now()? != *stamp || !trusted && found.content()? != *content {
                return Ok(Some(input));
            }
        }
        Ok(None)
    }

    fn delivered(
        &mut self,
        input: &Input,
        (mut findings, content): (Findings, Digest),
        mut columns: Vec<String>,
    ) -> Delivered {
        if let Some((place, name)) = findings.totals {
            if self.settings.kind(&name) == Some(Type::Text) {
                let text = format!(
                    "{place} of {} looks like a row of totals, and is read as data; `drop` can remove it",
                    input.name()
                );
                self.notices.push(Notice { column: None, text });
            } else {
                let hint = format!(
                    "remove that row, or declare `{name}` as `type: text` to read it as data, which `drop` can remove"
                );
                findings.flaws.add(Flaw::new("ends with what looks like a row of totals").at(place).hint(hint));
            }
        }
        // JSON without rows has nowhere to name its columns, and so lacks none.
        if findings.rows == 0 && findings.headless {
            columns = self.plan.columns.keys().cloned().collect();
        }
        Delivered { content, columns, faults: findings.flaws.into_faults() }
    }
}
