//! `diff`.

use anstyle::Style;
use itertools::Itertools;
use tidegate_core::words::{counted, excerpt, figure, number, quoted};
use tidegate_project::Env;
use tidegate_run::{ColumnDiff, Described, Diff, Side};

use crate::arguments::Global;
use crate::failure::{Exit, Result};
use crate::output;
use crate::workspace::{Needs, Workspace};

pub fn diff(global: &Global, env: &Env, a: &str, b: &str) -> Result {
    let workspace = Workspace::read(global.project(Needs::Assets, env)?)?;
    let is_instance =
        |name: &str| workspace.project.instances.contains_key(name) && workspace.project.asset(name).is_err();
    if is_instance(a) && is_instance(b) {
        return super::instance::diff(global, &workspace, a, b);
    }
    output::either(global.json, &tidegate_run::diff(&workspace.runner(None, &()), a, b)?, words);
    Ok(Exit::Fine)
}

fn words(diff: &Diff) -> String {
    let side = |side: &Side| {
        let instance = if diff.a.instance == diff.b.instance { String::new() } else { format!("{}:", side.instance) };
        format!("{instance}{}@{} ({})", side.name, side.version, counted(side.rows, "row"))
    };
    let title = format!("{} → {}", side(&diff.a), side(&diff.b));
    if diff.a.fingerprint == diff.b.fingerprint {
        return format!("{title}\nthe same rows");
    }
    let changed = if diff.key.is_empty() {
        String::new()
    } else {
        format!("{} changed (by {}), ", number(diff.changed), quoted(&diff.key))
    };
    let rows = format!(
        "{} added, {} removed, {changed}{} unchanged",
        number(diff.added),
        number(diff.removed),
        number(diff.unchanged)
    );
    let columns = std::iter::once(output::heading(&["column", "type", "changed", "missing", "values, from a sample"]))
        .chain(diff.columns.iter().map(column));
    format!("{title}\n{rows}\n\n{}", output::columns(columns))
}

fn column(column: &ColumnDiff) -> (Style, Vec<String>) {
    let both = |say: &dyn Fn(&Described) -> Option<String>| match [&column.a, &column.b]
        .map(|side| side.as_ref().map_or(Some("absent".to_owned()), say))
    {
        [a, b] if a == b => a.unwrap_or_default(),
        [a, b] => format!("{} → {}", a.unwrap_or_else(|| "none".to_owned()), b.unwrap_or_else(|| "none".to_owned())),
    };
    let percent = |share: f64| format!("{}%", figure((share * 1000.0).round() / 10.0));
    let values = |side: &Described| {
        let summary = side.summary.as_ref()?;
        let spread = || {
            Some(format!(
                "median {} (p10 {}, p90 {})",
                figure(summary.median?),
                figure(summary.p10?),
                figure(summary.p90?)
            ))
        };
        spread().or_else(|| {
            (!summary.top.is_empty()).then(|| {
                summary
                    .top
                    .iter()
                    .take(3)
                    .map(|(value, share)| format!("{} {}", excerpt(value), percent(*share)))
                    .join(", ")
            })
        })
    };
    let (kind, missing) =
        (both(&|side| Some(side.kind.clone())), both(&|side| Some(percent(side.summary.as_ref()?.missing))));
    (
        Style::new(),
        vec![column.name.clone(), kind, column.changed.map(number).unwrap_or_default(), missing, both(&values)],
    )
}
