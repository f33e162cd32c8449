//! The `references` between sources, which samples and erasures follow.

use serde::Serialize;

use crate::{Asset, Project, Test};

#[derive(Serialize)]
pub struct Link<'a> {
    pub child: &'a str,
    pub column: &'a str,
    pub parent: &'a str,
    pub target: &'a str,
}

impl Project {
    /// A source's links come after those of its parents.
    pub fn links(&self) -> Vec<Link<'_>> {
        let is_source = |name: &str| self.assets.get(name).is_some_and(Asset::reads_outside);
        let mut all = Vec::new();
        for child in self.assets.values().filter(|asset| asset.reads_outside()) {
            all.extend(child.contract.checks.iter().filter_map(|check| match &check.test {
                Test::References { column, asset, target } if is_source(asset) => {
                    Some(Link { child: &child.name, column, parent: asset, target })
                }
                _ => None,
            }));
        }
        all
    }
}
