//! `test`.

use serde_json::json;
use tidegate_core::words::{counted, excerpt};
use tidegate_project::{Env, Problem, Selector, StepTest};
use tidegate_run::Tested;

use crate::arguments::Global;
use crate::failure::{Exit, Failure, Result};
use crate::output::{self, BAD, GOOD, columns};
use crate::workspace::{Needs, Workspace};

pub fn test(global: &Global, env: &Env, names: &[String]) -> Result {
    let workspace = Workspace::look(global.project(Needs::Assets, env)?)?;
    let (runner, root) = (workspace.runner(None, &()), &workspace.project.root);
    let mut tests = workspace.project.tests().map_err(|problems| Failure::from(problems).under(root))?;
    let (selectors, parts): (Vec<String>, _) = names.iter().cloned().partition(|word| Selector::has_plus(word));
    let chosen = workspace.project.choose(&selectors)?;
    tests.retain(|StepTest { name, file, asset, .. }| {
        let is_named = parts.iter().any(|wanted| [name, file, asset].iter().any(|text| text.contains(wanted)));
        names.is_empty() || is_named || chosen.contains(asset)
    });
    if tests.is_empty() && !names.is_empty() {
        return Err(Problem::new(format!("no test matches `{}`", names.join("`, `"))).into());
    }
    let tested = tests
        .iter()
        .map(|test| runner.test(test))
        .collect::<tidegate_run::Result<Vec<_>>>()
        .map_err(|error| Failure::from(error).under(root))?;
    let failed = tested.iter().filter(|tested| !tested.passed).count();
    output::either(
        global.json,
        &json!({"status": if failed == 0 { "passed" } else { "failed" }, "tests": tested}),
        |_| match tested.len() {
            0 => "there are no tests; write one in tests/NAME.yaml, with `asset`, `given` and `expect`".to_owned(),
            all => format!(
                "{}\n{}, {failed} failed",
                tested.iter().map(words).collect::<String>(),
                counted(all as u64, "test")
            ),
        },
    );
    Ok(if failed == 0 { Exit::Fine } else { Exit::Stopped })
}

fn words(tested: &Tested) -> String {
    let (style, word) = if tested.passed { (GOOD, "pass") } else { (BAD, "FAIL") };
    let title =
        columns([(style, vec![word.to_owned(), tested.name.clone(), format!("{}:{}", tested.file, tested.line)])]);
    let row = |style, label: &str, cells: &Vec<Option<String>>| {
        let cells = cells.iter().map(|cell| cell.as_deref().map_or("null".to_owned(), excerpt));
        (style, std::iter::once(format!("      {label}")).chain(cells).collect())
    };
    let heading =
        (anstyle::Style::new(), std::iter::once(String::new()).chain(tested.columns.iter().cloned()).collect());
    let rows = tested
        .missing
        .iter()
        .map(|cells| row(BAD, "- expected", cells))
        .chain(tested.unexpected.iter().map(|cells| row(GOOD, "+ found", cells)));
    match &tested.error {
        Some(error) => {
            title
                + &error
                    .lines()
                    .map(|line| format!("      {}\n", tidegate_core::words::printable(line)))
                    .collect::<String>()
        }
        None if tested.passed => title,
        None => title + &columns(std::iter::once(heading).chain(rows)),
    }
}
