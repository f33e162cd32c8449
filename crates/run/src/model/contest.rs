//! Champion against challenger, on the same rows, which neither was trained on.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, RecordBatch, StructArray};
use serde::{Deserialize, Serialize};
use tidegate_core::learning::METRICS;
use tidegate_core::words::counted;
use tidegate_core::{Column, Type, schema_of};
use tidegate_learn::{Sides, Task};
use tidegate_overflow::{Held, total_rows};
use tidegate_project::CHAMPION;
use tidegate_project::sql::Sql;

use super::version::{Metrics, Version};
use crate::intake::is_true;
use crate::job::Job;
use crate::{Error, Result};

/// With no `promote_if`, a challenger that is within this of the champion's `auc` or `r2` is not clearly worse.
const MARGIN: f64 = 0.01;
/// A difference that the metrics, as they are shown, would not even show.
const LEAST_DIFFERENCE: f64 = 0.001;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Contest {
    pub champion: u64,
    pub rows: u64,
    pub champion_metrics: Metrics,
    pub challenger_metrics: Metrics,
    pub promoted: bool,
    pub verdict: String,
}

pub(super) fn leading(task: Task) -> &'static str {
    if task == Task::Classes { "auc" } else { "r2" }
}

/// The metrics as one row that SQL can look at.
pub(super) fn as_row(metrics: &Metrics, champion: &Metrics) -> Result<(Vec<Column>, RecordBatch)> {
    let own = METRICS.map(|name| Column::new(name, Type::Float));
    let values = |metrics: &Metrics| {
        METRICS.map(|name| Arc::new(Float64Array::from(vec![metrics.get(name).copied()])) as ArrayRef).to_vec()
    };
    let theirs = StructArray::try_new(own.iter().map(Column::field).collect(), values(champion), None)?;
    let columns = [&own[..], &[Column::new(CHAMPION, Type::Struct(own.to_vec()))]].concat();
    let row = RecordBatch::try_new(schema_of(&columns), [values(metrics), vec![Arc::new(theirs)]].concat())?;
    Ok((columns, row))
}

pub(super) fn hold(
    job: &Job,
    champion: &Version,
    challenger: &Version,
    sides: &Sides,
    promote_if: &[Sql],
) -> Result<Contest> {
    let mut contest = Contest {
        champion: champion.number,
        rows: 0,
        champion_metrics: Metrics::new(),
        challenger_metrics: Metrics::new(),
        promoted: false,
        verdict: String::new(),
    };
    let (name, ours, task) = (&job.asset.name, &challenger.card.settings, challenger.card.task);
    let undecided = |contest: Contest, why: &str| {
        let verdict = format!(
            "version {} stays champion, because {why}; `tidegate model promote {name}` overrules this",
            contest.champion
        );
        Ok(Contest { verdict, ..contest })
    };
    if (&champion.card.settings.label, champion.card.task) != (&ours.label, task) {
        return undecided(contest, "it predicts another label, so the two cannot be compared");
    }
    if let Some(lost) = champion
        .method
        .inputs
        .iter()
        .find(|input| sides.test.iter().any(|batch| batch.schema().column_with_name(&input.name).is_none()))
    {
        return undecided(
            contest,
            &format!("its input `{}` is no longer in the table, so the two cannot be compared", lost.name),
        );
    }
    let score = |version: &Version, rows: &[Held]| {
        Ok::<_, Error>(tidegate_learn::measure(
            ours,
            task,
            rows,
            &|rows| Ok(version.predict(job, rows)?),
            job.limits(),
        )?)
    };
    let scored = tidegate_learn::unseen(&champion.card.settings, &champion.table(job)?, &sides.test, job.limits())
        .map_err(Error::from);
    let (theirs, rows) = match scored.and_then(|rows| Ok((score(champion, &rows)?, rows))) {
        Err(error @ (Error::Wrong(_) | Error::Compute { .. } | Error::Unlearnable { .. })) => {
            return undecided(contest, &format!("it cannot score today's rows ({error})"));
        }
        other => other?,
    };
    (contest.rows, contest.champion_metrics, contest.challenger_metrics) =
        (total_rows(&rows) as u64, theirs, score(challenger, &rows)?);
    let metric = leading(task);
    let Some((new, old)) =
        contest.challenger_metrics.get(metric).zip(contest.champion_metrics.get(metric)).map(|(new, old)| (*new, *old))
    else {
        return undecided(contest, "too few test rows are new to both");
    };
    let spread = [challenger, champion]
        .iter()
        .filter_map(|version| version.card.spread.get(metric))
        .fold(0.0, |most: f64, spread| most.max(*spread));
    let standing = match new - old {
        gain if gain.abs() <= LEAST_DIFFERENCE.max(spread) => {
            if spread > LEAST_DIFFERENCE {
                "within the seed spread of"
            } else {
                "the same as"
            }
        }
        gain if gain > 0.0 => "better than",
        gain if -gain <= MARGIN => "slightly worse than",
        _ => "worse than",
    };
    let (columns, row) = as_row(&contest.challenger_metrics, &contest.champion_metrics)?;
    let mut unmet =
        (promote_if.is_empty() && old - new > MARGIN.max(spread)).then(|| "that is clearly worse".to_owned());
    for sql in promote_if {
        if !is_true(&job.condition(sql, &columns, job.bindings)?.evaluate(&row)?).value(0) {
            unmet.get_or_insert_with(|| format!("`{}` does not hold", sql.text));
        }
    }
    let compared = format!(
        "{standing} version {} ({metric} {new:.3} against {old:.3} on {} new to both)",
        champion.number,
        counted(contest.rows, "row")
    );
    let verdict = unmet
        .as_ref()
        .map_or_else(|| format!("promoted: {compared}"), |unmet| format!("not promoted: {compared}, and {unmet}"));
    Ok(Contest { promoted: unmet.is_none(), verdict, ..contest })
}
