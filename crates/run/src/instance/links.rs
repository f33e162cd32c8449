//! Which sources their `references` bring into a `sample` or an `until`.

use std::collections::BTreeSet;

use tidegate_project::{Asset, Link, Project};
use tidegate_store::{Ledger, Piece};

use crate::publish::KEPT;

pub(super) struct Links<'a> {
    project: &'a Project,
    pub all: Vec<Link<'a>>,
    /// The source that is sampled, and all that refer to it, however indirectly.
    pub below: BTreeSet<&'a str>,
    /// Those, and all that they refer to.
    pub sampled: BTreeSet<&'a str>,
    /// The sources that `until` names, and all that refer to them.
    dated: BTreeSet<&'a str>,
}

impl<'a> Links<'a> {
    pub fn of(project: &'a Project) -> Self {
        let all = project.links();
        let down = |mut found: BTreeSet<&'a str>| {
            all.iter().for_each(|link| found.extend(found.contains(link.parent).then_some(link.child)));
            found
        };
        let below = down(project.instance.sample.iter().map(|sample| sample.by.source.as_str()).collect());
        let dated = down(project.instance.until.iter().map(|(by, _)| by.source.as_str()).collect());
        let mut sampled = below.clone();
        all.iter().rev().for_each(|link| sampled.extend(sampled.contains(link.child).then_some(link.parent)));
        Self { project, all, below, sampled, dated }
    }

    pub fn cuts(&self, source: &str) -> bool {
        self.sampled.contains(source) || self.dated.contains(source)
    }

    /// The sources that are cut, and the whole ones whose partners in them must stay; parents first.
    pub fn involved(&self) -> impl Iterator<Item = &'a Asset> {
        let refers = |name: &str| self.all.iter().any(|link| link.child == name && self.cuts(link.parent));
        self.project.assets.values().filter(move |asset| self.cuts(&asset.name) || refers(&asset.name))
    }

    pub fn of_child(&self, child: &str) -> impl Iterator<Item = &Link<'a>> {
        self.all.iter().filter(move |link| link.child == child)
    }
}

/// A source's files in the order by which a cut numbers its rows: the table, its earlier revisions, what was dropped.
pub(super) fn files(ledger: &Ledger) -> Vec<(String, Vec<Piece>)> {
    let holding = |holds| ledger.files.iter().filter(move |(_, file)| file.holds == holds);
    KEPT.into_iter()
        .flat_map(holding)
        .map(|(path, file)| (path.clone(), Piece::of_file(path, file).collect()))
        .collect()
}
