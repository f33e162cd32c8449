//! `model predict` and `features join`: a file's rows, with more columns.

use std::path::Path;

use arrow::array::RecordBatch;
use clap::ValueEnum;
use tidegate_project::Env;
use tidegate_run::{Holder, ModelName};

use crate::arguments::{Format, Global};
use crate::failure::{Exit, Result};
use crate::output;
use crate::workspace::{Needs, Workspace};

#[derive(Clone, Copy)]
pub enum Addition<'a> {
    Prediction(&'a ModelName),
    Features { names: &'a [String], time: &'a str },
}

/// For the Python package, which has the rows already.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Only {
    /// The places of the file's columns that are looked at, as JSON
    Needs,
    /// The new columns
    Added,
}

pub fn extend(
    global: &Global,
    env: &Env,
    file: &Path,
    addition: Addition,
    format: Option<Format>,
    only: Option<Only>,
) -> Result {
    let (format, workspace) = (global.format(format)?, Workspace::read(global.project(Needs::Assets, env)?)?);
    let (zone, runner, source) = (workspace.project.zone, workspace.runner(None, &()), file.display().to_string());
    let holder = Holder::new(&workspace.project.memory);
    let hold = |_: &[_], batches: Vec<_>| Vec::from_iter(batches.into_iter().map(|batch| holder.hold(batch)));
    let inputs = [crate::frame::input(global, file)?];
    let (given, parts) = tidegate_run::read_files(&inputs, zone, &workspace.cancel, hold)?;
    let rows = parts.into_iter().flatten().collect::<std::result::Result<_, _>>().map_err(tidegate_run::Error::from)?;
    if only == Some(Only::Needs) {
        let needs = match addition {
            Addition::Prediction(model) => runner.needs_to_predict(model, &given)?,
            Addition::Features { names, time } => runner.needs_to_join(names, time, &given, &source)?,
        };
        output::either(true, &needs, |_| String::new());
        return Ok(Exit::Fine);
    }
    let (columns, rows) = match addition {
        Addition::Prediction(model) => runner.predict(model, &given, rows, &source)?,
        Addition::Features { names, time } => runner.join_features(names, time, &given, rows, &source)?,
    };
    let first = if only == Some(Only::Added) { given.len() } else { 0 };
    let shown = move |batch: RecordBatch| Ok(batch.project(&Vec::from_iter(first..batch.num_columns()))?);
    let columns = output::rows::distinct_names(&columns);
    output::rows::write(&columns[first..], Box::new(rows.map(move |batch| batch.and_then(shown))), format, zone)?;
    Ok(Exit::Fine)
}
