//! One pass over all inputs, shared out among threads.
//!
//! Invariant: each thread holds at most one stretch of input, and at most as many again are waiting. Findings are
//! put together in the order of the file, whichever thread made them.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use arrow::array::ArrayRef;
use arrow::datatypes::SchemaRef;
use parking_lot::Mutex;
use rayon::Scope;
use tidegate_core::{Cancel, Digest, schema_of};

use crate::fault::{Flaw, Stop};
use crate::plan::Plan;
use crate::rows::{Findings, Rows};
use crate::settings::Settings;
use crate::{Batches, Error, Input, Part, format, limits};

/// Of many small files, about so many are sampled.
const SAMPLED_FILES: usize = 100;

pub type Sink<'a> = &'a (dyn Fn(Part) -> bool + Sync);

pub struct Reader<'a> {
    pub settings: &'a Settings<'a>,
    pub plan: &'a Plan,
    pub schema: SchemaRef,
    /// Bytes of rows in a part.
    pub part_bytes: usize,
    /// Bytes of text in a stretch.
    pub stretch: usize,
    /// Buffers to use again, since fresh memory costs more than reading into it does.
    pub buffers: Mutex<Vec<Vec<u8>>>,
    inputs: &'a [Input],
    cancel: &'a Cancel,
    /// None while samples are taken.
    sink: Option<Sink<'a>>,
    /// Rows may be held back, and have been, because the pass is bound to be repeated.
    may_give_up: bool,
    gave_up: AtomicBool,
    waiting: AtomicUsize,
    /// Rows so far, which only a limit needs.
    taken: AtomicUsize,
    failure: OnceLock<Error>,
}

/// The reading of one input.
pub struct Task<'a> {
    pub reader: &'a Reader<'a>,
    pub input: usize,
    captured: OnceLock<Vec<(String, ArrayRef)>>,
    findings: Mutex<Vec<(u64, Findings)>>,
}

/// A stream that was opened for its sample, and is kept for the first pass.
pub type Opened = Mutex<Option<Batches>>;

impl<'a> Reader<'a> {
    pub fn new(
        inputs: &'a [Input],
        settings: &'a Settings,
        plan: &'a Plan,
        cancel: &'a Cancel,
        sink: Option<Sink<'a>>,
        may_give_up: bool,
    ) -> Self {
        let size = |input: &Input| if let Input::File(found) = input { format::text_size(found) } else { 0 };
        let share = inputs.iter().map(size).sum::<u64>() / rayon::current_num_threads() as u64;
        let part_bytes = settings.memory.run_bytes(rayon::current_num_threads());
        let stretch = match sink {
            Some(_) if settings.reading.limit.is_none() => {
                ((share / 2 + 1).clamp(2 << 20, 24 << 20) as usize).min(part_bytes / 2)
            }
            _ => ((1 << 20) / inputs.len().max(1)).clamp(32 << 10, 256 << 10),
        };
        Self {
            settings,
            plan,
            schema: schema_of(&plan.columns()),
            part_bytes,
            stretch,
            buffers: Mutex::default(),
            inputs,
            cancel,
            sink,
            may_give_up,
            gave_up: AtomicBool::new(false),
            waiting: AtomicUsize::new(0),
            taken: AtomicUsize::new(0),
            failure: OnceLock::new(),
        }
    }

    /// Each input's findings and content, as far as a limit lets it read, and whether every row was handed on.
    pub fn read(self, opened: &[Opened]) -> Result<(Vec<(Findings, Digest)>, bool), Error> {
        let (next, done) = (AtomicUsize::new(0), Mutex::new(Vec::new()));
        // A small file's sample is all of it, so sampling each would cost as much as a second pass does, and that is rare.
        let is_small =
            |input: &Input| matches!(input, Input::File(found) if format::text_size(found) <= 4 * self.stretch as u64);
        let skips = self.is_sample() && !self.is_limited() && self.inputs.iter().all(is_small);
        let step = if skips { (self.inputs.len() / SAMPLED_FILES).max(1) } else { 1 };
        let work = |_: &Scope| {
            let turns = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
            for input in turns.take_while(|input| *input < self.inputs.len() && self.go_on().is_ok()) {
                let task = Task { reader: &self, input, captured: OnceLock::new(), findings: Mutex::default() };
                let outcome = if input.is_multiple_of(step) { task.read(&opened[input]) } else { Default::default() };
                done.lock().push((input, outcome));
            }
        };
        rayon::scope(|scope| (0..self.threads().min(self.inputs.len())).for_each(|_| scope.spawn(work)));
        let mut done = done.into_inner();
        done.sort_by_key(|(input, _)| *input);
        let outcomes = done.into_iter().map(|(_, outcome)| outcome).collect();
        self.failure.into_inner().map_or(Ok((outcomes, !self.gave_up.into_inner())), Err)
    }

    /// With a limit, rows are read in order, so that it is the first that are read.
    pub fn threads(&self) -> usize {
        if self.is_limited() { 1 } else { rayon::current_num_threads() }
    }

    pub fn is_limited(&self) -> bool {
        self.settings.reading.limit.is_some()
    }

    /// How many more rows may be read.
    pub fn room(&self) -> usize {
        self.settings.reading.limit.map_or(usize::MAX, |limit| limit.saturating_sub(self.taken.load(Relaxed)))
    }

    /// Counts rows as read, and says whether they reach the limit.
    pub fn fill(&self, rows: usize) -> bool {
        self.settings.reading.limit.is_some_and(|limit| self.taken.fetch_add(rows, Relaxed) + rows >= limit)
    }

    pub fn go_on(&self) -> Result<(), Stop> {
        if self.room() == 0 { Err(Stop::Halted) } else { self.check() }
    }

    pub fn is_sample(&self) -> bool {
        self.sink.is_none()
    }

    pub fn wants_rows(&self) -> bool {
        self.sink.is_some() && !self.gave_up.load(Relaxed)
    }

    /// The rest of the pass need only look, which spares the sink rows that would be thrown away.
    pub fn expect_again(&self) {
        self.gave_up.fetch_or(self.may_give_up, Relaxed);
    }

    /// Refuses `what` if it would take more `bytes` than there is room for. Up to the size of a long record, anything goes.
    pub fn admit(&self, what: &str, bytes: u64, remedy: &str) -> Result<(), Stop> {
        let memory = &self.settings.memory;
        match bytes <= memory.allowance().max(limits::RECORD) as u64 {
            true => Ok(()),
            false => Err(Stop::System(format!("{}; or {remedy}", memory.too_small(what, bytes as usize)).into())),
        }
    }

    pub fn check(&self) -> Result<(), Stop> {
        self.cancel.check().map_err(|cancelled| self.fail(cancelled.into()))?;
        self.failure.get().map_or(Ok(()), |_| Err(Stop::Halted))
    }

    pub fn deliver(&self, part: Part) -> Result<(), Stop> {
        self.check()?;
        if self.sink.is_none_or(|sink| sink(part)) { Ok(()) } else { Err(self.fail(Error::Abandoned)) }
    }

    fn fail(&self, error: Error) -> Stop {
        self.failure.get_or_init(|| error);
        Stop::Halted
    }
}

impl Task<'_> {
    fn read(&self, opened: &Opened) -> (Findings, Digest) {
        let (mut content, mut path) = (Digest(0), Rows::new(self, 0));
        let read = match &self.reader.inputs[self.input] {
            Input::File(found) => path.captures(&found.captures).and_then(|captured| {
                self.captured.get_or_init(|| captured);
                format::read(found, self, &mut content)
            }),
            Input::Stream { open, .. } => format::typed::stream(open, opened, self),
        };
        let mut stretches = std::mem::take(&mut *self.findings.lock());
        stretches.sort_by_key(|(position, _)| *position);
        let mut all = Findings::default();
        stretches.into_iter().for_each(|(_, findings)| all.append(findings));
        self.settle(read, &mut all);
        if all.evidence.columns.len() > limits::COLUMNS {
            all.evidence.columns.truncate(limits::COLUMNS);
            all.flaws.add(limits::many_columns());
        }
        for (name, _) in self.captured().iter().filter(|(name, _)| all.evidence.columns.contains_key(name)) {
            let flaw = Flaw::new(format!("has a column `{name}`, which is also captured from its path"));
            path.flaw(flaw.hint("give the capture in `files` another name, or make it `*`"));
        }
        all.append(path.into_findings());
        (all, content)
    }

    pub fn captured(&self) -> &[(String, ArrayRef)] {
        self.captured.get().map_or(&[], Vec::as_slice)
    }

    /// Reads the stretch that starts at `position`.
    pub fn run(&self, position: u64, work: impl FnOnce(&mut Rows) -> Result<(), Stop>) {
        let mut rows = Rows::new(self, position);
        let outcome = self.reader.check().and_then(|()| work(&mut rows)).and_then(|()| rows.flush());
        let mut findings = rows.into_findings();
        self.settle(outcome, &mut findings);
        self.findings.lock().push((position, findings));
    }

    /// As [`Task::run`], but on another thread unless enough is waiting for them already.
    pub fn share<'s>(
        &'s self,
        scope: &Scope<'s>,
        position: u64,
        work: impl FnOnce(&mut Rows) -> Result<(), Stop> + Send + 's,
    ) -> Result<(), Stop> {
        let waiting = &self.reader.waiting;
        if waiting.fetch_add(1, Relaxed) + 1 < self.reader.threads() {
            scope.spawn(move |_| {
                waiting.fetch_sub(1, Relaxed);
                self.run(position, work);
            });
        } else {
            waiting.fetch_sub(1, Relaxed);
            self.run(position, work);
        }
        self.reader.go_on()
    }

    fn settle(&self, outcome: Result<(), Stop>, findings: &mut Findings) {
        match outcome {
            Ok(()) | Err(Stop::Halted) => {}
            Err(Stop::Flaw(flaw)) => findings.flaws.add(flaw),
            Err(Stop::System(cause)) => {
                drop(self.reader.fail(Error::read(self.reader.inputs[self.input].name(), cause)))
            }
        }
    }
}
