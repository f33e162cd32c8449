//! `check` and `add`: files are read as a source would read them, with no store.

use std::collections::BTreeSet;

use arrow::array::RecordBatch;
use tidegate_core::settings;
use tidegate_core::{Cancel, Column, Memory, Zone};
use tidegate_project::{Asset, Kind, Problem};
use tidegate_sources::{Input, Learned, Load, Pass};
use tidegate_store::{Basis, Build, Delivery, Holding, Ledger, Lot, Status};

use super::reading::{Read, Reader, Reading, file_batch, partition_batches};
use crate::gate::Gate;
use crate::{Error, Result, Runner};

/// Gates the files by `asset`, which is a source.
pub fn check_files(runner: &Runner, asset: &Asset, inputs: Vec<Input>) -> Result<Build> {
    let Kind::Source(source) = &asset.kind else {
        return Err(Error::wrong("only a table's contract can be checked against"));
    };
    let (bindings, basis, ledger) = (runner.bindings(), Basis::default(), Ledger::default());
    let job = runner.job(asset, &bindings, &basis, &[], 0);
    let reading = |(input, id): (&Input, u32)| Reading {
        name: input.name().to_owned(),
        delivery: Delivery { id, ..Delivery::default() },
        is_known: false,
        only: None,
    };
    let readings: Vec<Reading> = inputs.iter().zip(0..).map(reading).collect();
    let reader = Reader { job: &job, source, stage: None, cursor: None };
    reader.read(&inputs, &readings, &Learned::default(), |Read { intake, delivered, notices, .. }| {
        let (inspector, partitions) = (intake.inspector, intake.partitions.clone());
        let mut gathered = intake.finish()?;
        let mut report = Build { notices, ..Build::default() };
        gathered.count(&mut report);
        let mut batches: Vec<_> = readings
            .iter()
            .zip(&delivered)
            .map(|(reading, delivered)| file_batch(inspector, reading, delivered, None))
            .collect();
        match &partitions {
            Some(partitions) => batches.extend(partition_batches(&gathered, partitions, &readings, false)),
            None => batches
                .iter_mut()
                .zip(0..)
                .filter(|(batch, _)| batch.shaped)
                .for_each(|(batch, id)| batch.lots.push(Lot { partition: None, delivery: Some(id) })),
        }
        let is_readable = batches.iter().any(|batch| batch.shaped);
        let mut gate = Gate::new(&job, inspector.columns, inspector.private, &ledger)?;
        gate.judge(inspector, batches, &mut gathered)?;
        gathered.pieces.retain(|piece| piece.holds == Holding::Table);
        if is_readable {
            gate.judge_table(&gathered.pieces, report.dropped.values().sum(), true, &ledger)?;
        }
        let (status, rows) = (
            if gate.stopped.is_empty() { Status::Passed } else { Status::Stopped },
            tidegate_store::totals(&gathered.pieces).0,
        );
        Ok(Build {
            rows: Some(rows),
            ..job.close(Build { checks: gate.checks, ..report }, status, &Default::default())
        })
    })
}

/// Folds the files' rows, from many threads, into something made for their columns. Parts come back in order.
pub fn read_files<T: Send>(
    inputs: &[Input],
    zone: Zone,
    cancel: &Cancel,
    fold: impl Fn(&[Column], Vec<RecordBatch>) -> T + Sync,
) -> Result<(Vec<Column>, Vec<T>)> {
    let reading = settings::Reading::default();
    let mut load = Load::plan(inputs, &reading, &Learned::default(), zone, false, &Memory::default())?;
    loop {
        let (columns, parts) = (load.columns(), parking_lot::Mutex::new(std::collections::BTreeMap::new()));
        let sink = |part: tidegate_sources::Part| {
            let folded = fold(&columns, part.batches);
            parts.lock().insert((part.input, part.position), folded);
            true
        };
        let Pass::Done(delivered) = load.read(cancel, &sink)? else { continue };
        let mut each = inputs.iter().zip(&delivered);
        return match each.find_map(|(input, delivered)| Some((input.name(), delivered.faults.first()?))) {
            Some((name, fault)) => {
                let about: BTreeSet<String> = fault
                    .place
                    .iter()
                    .cloned()
                    .chain(fault.column.iter().map(|column| format!("`{column}`")))
                    .collect();
                let about: String = about.iter().rev().map(|about| format!(", {about}")).collect();
                Err(Problem::new(format!("{name}{about} {}", fault.problem)).hint(fault.hint.clone()).into())
            }
            None => Ok((columns, parts.into_inner().into_values().collect())),
        };
    }
}
