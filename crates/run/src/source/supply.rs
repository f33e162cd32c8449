//! What a source has on offer, and which of it is new.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashSet;
use rayon::prelude::*;
use tidegate_core::Digest;
use tidegate_core::words::counted;
use tidegate_databases::Delta;
use tidegate_project::{Database, Function, Origin, Project, Scalar, Source};
use tidegate_sources::{Found, find, find_on_s3};
use tidegate_store::{Address, Delivery, Ledger, Ruling};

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
                    let mut found = match address(project, "files", pattern)? {
                        Address::Local(_) => find(&project.root, &pattern.value.to_string())?,
                        Address::S3(location) => find_on_s3(&location, project.memory.scratch_folder())?,
                    };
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
            Origin::Delta(path) => Self::Delta(Arc::new(Delta::at(&address(project, "delta", path)?)?)),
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

fn address(project: &Project, key: &str, written: &Scalar) -> Result<Address> {
    Address::parse(&written.value.to_string(), &project.root)
        .map_err(|problem| Error::wrong(format!("`{key}` {problem}")))
}

impl Arrivals {
    /// Also brings the ledger's names and stamps up to date. A file is hashed only if its stamp cannot settle it.
    /// Files that are `gone` are listed only if it matters, since a landing folder can have many thousands.
    pub fn sort(files: Vec<Found>, ledger: &mut Ledger, lists_gone: bool) -> Result<Self> {
        let is_stamped =
            |file: &Found| ledger.deliveries.get(&file.name).is_some_and(|known| known.stamp == Some(file.stamp));
        let (same, unsure): (Vec<Found>, Vec<Found>) = files.into_iter().partition(is_stamped);
        let mut arrivals = Self { same, ..Self::default() };
        let (stamped, sizes): (HashSet<&str>, HashSet<u64>) =
            (arrivals.same.iter().map(|file| &*file.name).collect(), unsure.iter().map(|file| file.size).collect());
        let may_return =
            |(name, known): &(&String, &Delivery)| sizes.contains(&known.size) && !stamped.contains(name.as_str());
        let sizes: HashSet<u64> = ledger.deliveries.iter().filter(may_return).map(|(_, known)| known.size).collect();
        let has_rejections = ledger.has_rejection();
        let hash = |file: Found| {
            Ok(((has_rejections || sizes.contains(&file.size)).then(|| file.content()).transpose()?, file))
        };
        let mut unsure = unsure.into_par_iter().map(hash).collect::<Result<Vec<_>, Error>>()?;

        let is_unchanged = |(content, file): &mut (Option<Digest>, Found)| {
            ledger.deliveries.get(&file.name).is_some_and(|known| Some(known.content) == *content)
        };
        arrivals.same.extend(unsure.extract_if(.., is_unchanged).map(|(_, file)| file));
        let rest = arrivals.follow_renames(unsure, ledger);
        for file in &arrivals.same {
            ledger
                .deliveries
                .entry(file.name.clone())
                .and_modify(|known| known.stamp = file.settled().then_some(file.stamp));
        }
        if lists_gone {
            let present: HashSet<&String> =
                arrivals.same.iter().chain(rest.iter().map(|(_, file)| file)).map(|file| &file.name).collect();
            let files = ledger.deliveries.iter().filter(|(_, known)| !crate::online::is_pushed(known));
            arrivals.gone = files.map(|(name, _)| name).filter(|name| !present.contains(name)).cloned().collect();
        }
        for (content, file) in rest {
            match content.is_some_and(|content| ledger.reviews.get(&content) == Some(&Ruling::Rejected)) {
                true => arrivals.rejected.push(file.name),
                false if ledger.deliveries.contains_key(&file.name) => arrivals.changed.push(file),
                false => arrivals.new.push(file),
            }
        }
        Ok(arrivals)
    }

    /// Moves each delivery whose content has turned up under another name, and gives back the other files.
    fn follow_renames(
        &mut self,
        files: Vec<(Option<Digest>, Found)>,
        ledger: &mut Ledger,
    ) -> Vec<(Option<Digest>, Found)> {
        let (settled, contents): (HashSet<&String>, HashSet<Digest>) = (
            self.same.iter().map(|file| &file.name).collect(),
            files.iter().filter_map(|(content, _)| *content).collect(),
        );
        let mut names: BTreeMap<Digest, Vec<String>> = BTreeMap::new();
        for (name, known) in ledger
            .deliveries
            .iter()
            .rev()
            .filter(|(name, known)| contents.contains(&known.content) && !settled.contains(name))
        {
            names.entry(known.content).or_default().push(name.clone());
        }
        let (mut moved, mut rest) = (Vec::new(), Vec::new());
        for (content, file) in files {
            match content.and_then(|content| ledger.deliveries.remove_entry(&names.get_mut(&content)?.pop()?)) {
                Some((was, known)) => moved.push((file, known.arrived(was))),
                None => rest.push((content, file)),
            }
        }
        for (file, known) in moved {
            // The name may have been another delivery's, which then needs a new one to be remembered by.
            if let Some(displaced) = ledger.deliveries.insert(file.name.clone(), known) {
                ledger.deliveries.insert(
                    format!("{} (replaced, {})", file.name, displaced.id),
                    displaced.arrived(file.name.clone()),
                );
            }
            self.same.push(file);
        }
        rest
    }

    /// "2 new files", "1 changed file".
    pub fn words(&self, project: &Project, ledger: &Ledger) -> Vec<String> {
        if let Some(rows) = project.instance.limit {
            return vec![format!("{} at most, read afresh", counted(rows as u64, "row"))];
        }
        let held = self.same.iter().filter(|file| !ledger.deliveries[&file.name].held.is_empty()).count();
        let counts = [
            (self.new.len(), "new file"),
            (self.changed.len(), "changed file"),
            (self.gone.len(), "vanished file"),
            (held, "partly loaded file"),
        ];
        counts.into_iter().filter(|(count, _)| *count > 0).map(|(count, noun)| counted(count as u64, noun)).collect()
    }
}
