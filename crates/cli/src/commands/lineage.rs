//! `lineage`.

use std::collections::BTreeSet;

use itertools::Itertools;
use tidegate_core::words::printable;
use tidegate_project::Env;
use tidegate_run::Traced;

use crate::arguments::Global;
use crate::failure::{Exit, Result};
use crate::output;
use crate::workspace::{Needs, Workspace};

pub fn lineage(global: &Global, env: &Env, name: &str) -> Result {
    let Workspace { project, store, .. } = &Workspace::read(global.project(Needs::Assets, env)?)?;
    output::either(global.json, &tidegate_run::trace(project, store, name)?, words);
    Ok(Exit::Fine)
}

fn words(Traced { name, upstream, downstream, models }: &Traced) -> String {
    let or_nothing = |text: String| if text.is_empty() { "  nothing\n".to_owned() } else { text };
    let from = tree(name, &upstream.iter().map(|(made, from)| (made, from)).collect_vec());
    let into = tree(name, &downstream.iter().map(|(made, from)| (from, made)).collect_vec());
    let models = models.iter().map(|model| {
        format!("  {}@{}{}\n", model.name, model.version, if model.champion { ", the champion" } else { "" })
    });
    format!(
        "{} comes from\n{}goes into\n{}has trained\n{}",
        printable(name),
        or_nothing(from),
        or_nothing(into),
        or_nothing(models.collect())
    )
}

/// What is reached by two ways is followed only the first time.
fn tree(root: &String, links: &[(&String, &String)]) -> String {
    let (mut text, mut seen, mut next) = (String::new(), BTreeSet::new(), vec![(root, 0)]);
    while let Some((name, depth)) = next.pop() {
        if depth > 0 {
            text += &format!("{}{}\n", "  ".repeat(depth), printable(name));
        }
        if seen.insert(name) {
            next.extend(links.iter().rev().filter(|(one, _)| *one == name).map(|(_, other)| (*other, depth + 1)));
        }
    }
    text
}
