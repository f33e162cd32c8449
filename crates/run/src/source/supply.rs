//! What a source has on offer, and which of it is new.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rayon::prelude::*;
use tidegate_core::Digest;
use tidegate_core::words::counted;
use tidegate_databases::Delta;
use tidegate_project::{Database, Function, Origin, Project, Source};
use tidegate_sources::{Found, find};
use tidegate_store::{Delivery, Ledger, Ruling};

use crate::{Error, Result};

pub(crate) enum Supply {
    /// In name order.
    Files(Vec<Found>),
    Database(Database),
    Delta(Arc<Delta>),
    Python(Function),
}

/// The files of a source, set against those that it has loaded.
#[derive(Default)]
pub(super) struct Arrivals {
    pub new: Vec<Found>,
    /// Loaded before under this name, with other content.
    pub changed: Vec<Found>,
    pub same: Vec<Found>,
    /// A person has set them aside.
    pub rejected: Vec<String>,
    pub gone: Vec<String>,
}

impl Supply {
    pub fn find(project: &Project, source: &Source) -> Result<Self> {
        Ok(match &source.origin {
            Origin::Files { patterns, .. } => {
                let mut files = Vec::new();
                for pattern in patterns {
                    let mut found = find(&project.root, &pattern.value.to_string())?;
                    // Names are stored, so they must not give away the environment.
                    found
                        .iter_mut()
                        .filter(|_| pattern.written.is_some())
                        .for_each(|file| file.name = project.env.redact(&file.name));
                    files.append(&mut found);
                }
                files.sort_by(|one, other| one.name.cmp(&other.name));
                files.dedup_by(|one, other| one.name == other.name);
                Self::Files(files)
            }
            Origin::Database(database) => Self::Database(database.clone()),
            Origin::Python(function) => Self::Python(function.clone()),
            Origin::Delta(path) => Self::Delta(Arc::new(Delta::open(&project.root.join(path.value.to_string()))?)),
        })
    }

    /// Why a source that is not files is read.
    pub fn occasion(&self) -> Option<String> {
        match self {
            Self::Files(_) => None,
            Self::Database(_) => Some("a database is read on every run".to_owned()),
            Self::Delta(_) => Some("the Delta table has a new version".to_owned()),
            Self::Python(_) => Some("a Python source is called on every run".to_owned()),
        }
    }

    /// Changes whenever what is on offer does. None if only reading can tell.
    pub fn extent(&self) -> Option<Digest> {
        match self {
            Self::Files(files) => {
                let stamp = |file: &Found| {
                    file.settled()
                        .then(|| Digest::of_bytes(&[file.name.as_bytes(), &file.stamp.0.to_le_bytes()].concat()))
                };
                files.iter().map(stamp).sum()
            }
            Self::Database(_) | Self::Python(_) => None,
            Self::Delta(table) => Some(table.stamp()),
        }
    }
}

impl Arrivals {
    /// Also brings the ledger's names and stamps up to date. A file is hashed only if its stamp cannot settle it.
    pub fn sort(files: Vec<Found>, ledger: &mut Ledger) -> Result<Self> {
        let is_stamped =
            |file: &Found| ledger.deliveries.get(&file.name).is_some_and(|known| known.stamp == Some(file.stamp));
        let (same, unsure): (Vec<Found>, Vec<Found>) = files.into_iter().partition(is_stamped);
        let stamped: BTreeSet<&String> = same.iter().map(|file| &file.name).collect();
        let mut unclaimed: BTreeMap<String, Delivery> =
            ledger.deliveries.extract_if(.., |name, _| !stamped.contains(name)).collect();
        let sizes: BTreeSet<u64> = unclaimed.values().map(|known| known.size).collect();
        let has_rejections = ledger.reviews.values().any(|ruling| *ruling == Ruling::Rejected);
        let hash = |file: Found| {
            Ok(((has_rejections || sizes.contains(&file.size)).then(|| file.content()).transpose()?, file))
        };
        let mut unsure = unsure.into_par_iter().map(hash).collect::<Result<Vec<_>, Error>>()?;

        let mut arrivals = Self { same, ..Self::default() };
        let mut claim = |file: Found, known: Delivery| {
            ledger
                .deliveries
                .insert(file.name.clone(), Delivery { stamp: file.settled().then_some(file.stamp), ..known });
            arrivals.same.push(file);
        };
        let is_unchanged = |(content, file): &mut (Option<Digest>, Found)| {
            unclaimed.get(&file.name).is_some_and(|known| Some(known.content) == *content)
        };
        for (_, file) in unsure.extract_if(.., is_unchanged).collect::<Vec<_>>() {
            unclaimed.remove(&file.name).into_iter().for_each(|known| claim(file.clone(), known));
        }
        let mut by_content: BTreeMap<Digest, Vec<String>> = BTreeMap::new();
        unclaimed
            .iter()
            .rev()
            .for_each(|(name, known)| by_content.entry(known.content).or_default().push(name.clone()));
        let mut rest = Vec::new();
        for (content, file) in unsure {
            match content.and_then(|content| unclaimed.remove_entry(&by_content.get_mut(&content)?.pop()?)) {
                Some((was, known)) => {
                    claim(file, Delivery { arrived_as: known.arrived_as.clone().or(Some(was)), ..known });
                }
                None => rest.push((content, file)),
            }
        }
        let present: BTreeSet<String> = rest.iter().map(|(_, file)| file.name.clone()).collect();
        for (name, known) in unclaimed {
            // A renamed file may have taken this one's name, which then needs another to be remembered by.
            let key = if ledger.deliveries.contains_key(&name) {
                format!("{name} (replaced, {})", known.id)
            } else {
                name.clone()
            };
            let arrived_as = known.arrived_as.clone().or((key != name).then(|| name.clone()));
            arrivals.gone.extend((!present.contains(&name)).then(|| key.clone()));
            ledger.deliveries.insert(key, Delivery { stamp: None, arrived_as, ..known });
        }
        let is_rejected = |(content, _): &mut (Option<Digest>, Found)| {
            content.is_some_and(|content| ledger.reviews.get(&content) == Some(&Ruling::Rejected))
        };
        arrivals.rejected = rest.extract_if(.., is_rejected).map(|(_, file)| file.name).collect();
        (arrivals.changed, arrivals.new) =
            rest.into_iter().map(|(_, file)| file).partition(|file| ledger.deliveries.contains_key(&file.name));
        Ok(arrivals)
    }

    /// "2 new files", "1 changed file".
    pub fn words(&self, ledger: &Ledger, counts_gone: bool) -> Vec<String> {
        let held = self.same.iter().filter(|file| !ledger.deliveries[&file.name].held.is_empty()).count();
        let gone = if counts_gone { self.gone.len() } else { 0 };
        let counts = [
            (self.new.len(), "new file"),
            (self.changed.len(), "changed file"),
            (gone, "vanished file"),
            (held, "partly loaded file"),
        ];
        counts.into_iter().filter(|(count, _)| *count > 0).map(|(count, noun)| counted(count as u64, noun)).collect()
    }
}
