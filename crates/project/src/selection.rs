//! Choosing assets by name, with `+` for those before or after them: `+daily`, `orders+`, `2+daily`, `+sales+1`.

use std::collections::BTreeSet;

use crate::problem::{Problem, Result};
use crate::{Asset, Project};

/// One asset, and how many steps upstream and downstream of it are meant too.
pub struct Selector<'a> {
    pub name: &'a str,
    before: usize,
    after: usize,
}

impl<'a> Selector<'a> {
    pub fn parse(text: &'a str) -> Result<Self> {
        let steps = |digits: &str| if digits.is_empty() { Some(usize::MAX) } else { digits.parse().ok() };
        let (before, rest) =
            text.split_once('+').and_then(|(digits, rest)| Some((steps(digits)?, rest))).unwrap_or((0, text));
        let (name, after) = rest.split_once('+').map_or((rest, Some(0)), |(name, digits)| (name, steps(digits)));
        after.filter(|_| !name.is_empty()).map(|after| Self { name, before, after }).ok_or_else(|| {
            let hint = "write `orders`, `+orders` to add what it is built from, or `orders+` to add what follows it";
            Problem::new(format!("`{text}` does not choose an asset")).hint(hint.to_owned())
        })
    }

    /// Whether a word is more than a name.
    pub fn has_plus(text: &str) -> bool {
        text.contains('+')
    }
}

impl Project {
    /// The names of the assets that these selectors mean, upstream first.
    pub fn choose(&self, selectors: &[String]) -> Result<Vec<String>> {
        let mut chosen = BTreeSet::new();
        for text in selectors {
            let Selector { name, before, after } = Selector::parse(text)?;
            let name = &self.asset(name)?.name;
            let inputs = |names: &BTreeSet<String>| {
                names.iter().filter_map(|name| self.assets.get(name)).flat_map(Asset::upstream).collect()
            };
            let readers = |names: &BTreeSet<String>| {
                let reads = |asset: &&Asset| asset.upstream().iter().any(|input| names.contains(input));
                self.assets.values().filter(reads).map(|asset| asset.name.clone()).collect()
            };
            chosen.extend(reach(name, before, inputs).into_iter().chain(reach(name, after, readers)));
        }
        Ok(self.assets.keys().filter(|name| chosen.contains(*name)).cloned().collect())
    }

    /// For a command that takes other words than assets' names, or only some kinds of asset: each word with a `+`
    /// gives way to those of its assets that `fit`.
    pub fn expand(&self, words: &[String], fits: impl Fn(&Asset) -> bool) -> Result<Vec<String>> {
        let (selectors, mut words): (Vec<String>, Vec<String>) =
            words.iter().cloned().partition(|word| Selector::has_plus(word));
        words.extend(self.choose(&selectors)?.into_iter().filter(|name| fits(&self.assets[name])));
        match selectors.first().filter(|_| words.is_empty()) {
            Some(first) => Err(Problem::new(format!("`{first}` chooses no asset that this command can take"))),
            None => Ok(words),
        }
    }
}

/// The name, and all within so many steps of it.
fn reach(name: &str, steps: usize, step: impl Fn(&BTreeSet<String>) -> BTreeSet<String>) -> BTreeSet<String> {
    let mut all = BTreeSet::from([name.to_owned()]);
    let mut edge = all.clone();
    for _ in 0..steps {
        edge = &step(&edge) - &all;
        if edge.is_empty() {
            break;
        }
        all.extend(edge.iter().cloned());
    }
    all
}
