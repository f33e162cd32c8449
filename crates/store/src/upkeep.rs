//! `compact`, `gc` and `verify`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rayon::prelude::*;
use serde::Serialize;
use tidegate_core::{Cancel, Digest, Duration};
use tidegate_profile::fingerprint::{fingerprint, row_hashes};

use crate::journal::entry_path;
use crate::store::create_once;
use crate::{Attached, DataFile, Entry, Error, Holding, Ledger, Record, Result, Store, Update, delta, totals};

#[derive(Debug, Serialize)]
pub struct Compacted {
    pub asset: String,
    pub files_before: usize,
    pub files_after: usize,
}

#[derive(Debug, Default, Serialize)]
pub struct Collected {
    pub files: u64,
    pub bytes: u64,
}

#[derive(Debug, Default, Serialize)]
pub struct Verified {
    pub entries: u64,
    pub files: u64,
    pub problems: Vec<String>,
}

/// Merges an asset's small files. No reader sees a difference, and no version is made.
pub fn compact(store: &Store, asset: &str, cancel: &Cancel) -> Result<Compacted> {
    let (stage, mut ledger) = (store.stage(asset, cancel), Ledger::clone(&*store.ledger(asset)?));
    let all = [Holding::Table, Holding::Deleted, Holding::Superseded, Holding::Dropped, Holding::Rejected];
    let files_before = ledger.files.len();
    ledger.files = stage.seal(ledger.pieces(&all), true)?;
    let files_after = ledger.files.len().min(files_before);
    if files_after < files_before {
        stage.commit(Record::Compact, (*store.head(asset)).clone(), ledger)?;
    }
    Ok(Compacted { asset: asset.to_owned(), files_before, files_after })
}

/// Deletes the files that nothing needs: not the present, a model, or any moment of the last `retain`.
pub fn collect(store: &Store, retain: Duration, dry_run: bool) -> Result<Collected> {
    delete_unneeded(store, retain, dry_run, true)
}

/// The same, and also what another machine is staging, whose run then fails: those files may hold an erased person.
pub fn purge(store: &Store, retain: Duration) -> Result<Collected> {
    delete_unneeded(store, retain, false, false)
}

fn delete_unneeded(store: &Store, retain: Duration, dry_run: bool, spares_staged: bool) -> Result<Collected> {
    // Listing comes first and the entry second. A writer that staged a listed file began before the entry, so it
    // will find its place in the journal taken, and can never publish that file.
    let listed = store.storage.list("").map_err(Error::io("list", store.instance()))?;
    let entries = store.entries()?;
    let needed = needed(&entries, |entry| entry.at > store.now() - retain);
    let is_garbage = |path: &str| {
        let data = ["tables/", "side/", crate::shared::COLLECTING].iter().any(|folder| path.starts_with(folder));
        path.contains("/.writing-") || data && !path.contains("/_delta_log/") && !needed.contains_key(path)
    };
    let mut garbage: Vec<_> = listed.into_iter().filter(|(path, _)| is_garbage(path)).collect();
    if spares_staged && !garbage.is_empty() {
        let mut staged =
            BTreeSet::from_iter(store.storage.maybe_staged("").map_err(Error::io("list", store.instance()))?);
        for update in entries.iter().filter_map(|entry| entry.update.as_ref()) {
            update.change.added.keys().for_each(|path| _ = staged.remove(path));
        }
        garbage.retain(|(path, _)| !staged.contains(path));
    }
    if !dry_run && !garbage.is_empty() {
        store.while_collecting(|| {
            store.record(Record::Collect)?;
            let paths = Vec::from_iter(garbage.iter().map(|(path, _)| path.as_str()));
            store.storage.delete_all(&paths).map_err(Error::io("delete", "a file"))
        })?;
    }
    if !dry_run {
        crate::instance::empty_bin(store)?;
    }
    Ok(Collected { files: garbage.len() as u64, bytes: garbage.iter().map(|(_, size)| size).sum() })
}

/// The files, with their checksums, that are in use now, by a model, or were until a `recent` entry.
fn needed(entries: &[Entry], recent: impl Fn(&Entry) -> bool) -> BTreeMap<String, Digest> {
    let updates = || entries.iter().filter_map(|entry| Some((entry, entry.update.as_ref()?)));
    let mut pins: BTreeSet<(&str, u64)> = BTreeSet::new();
    for (_, update) in updates().filter(|(_, update)| update.change.attachments.contains_key(&Attached::Card)) {
        pins.insert((&update.asset, update.head.version));
        pins.extend(update.head.basis.inputs.iter().map(|(input, seen)| (input.as_str(), seen.version)));
    }
    let (mut past, mut attached) = (Vec::<(&str, String, Arc<DataFile>)>::new(), Vec::new());
    let mut ledgers = BTreeMap::<&str, Ledger>::new();
    for (entry, Update { asset, head, change, new_version, .. }) in updates() {
        let ledger = ledgers.entry(asset).or_default();
        let is_pinned = *new_version && pins.contains(&(asset, head.version - 1));
        let kept: Vec<&String> = match (is_pinned, recent(entry)) {
            (true, _) => ledger.files.keys().collect(),
            (_, true) => change.removed.keys().collect(),
            _ => vec![],
        };
        past.extend(
            kept.into_iter().filter_map(|path| Some((asset.as_str(), path.clone(), ledger.files.get(path)?.clone()))),
        );
        let is_kept = |kind: &Attached| {
            is_pinned && !Attached::TRANSIENT.contains(kind)
                || *kind == Attached::Guideline && change.attachments.contains_key(kind) && recent(entry)
        };
        attached.extend(ledger.attachments.iter().filter(|(kind, _)| is_kept(kind)).map(|(_, found)| found.clone()));
        ledger.apply(change);
    }
    let past = past.iter().filter_map(|(asset, path, file)| ledgers[asset].successors(path, file)).flatten();
    let files = past.chain(ledgers.values().flat_map(|ledger| ledger.files.clone()));
    attached.extend(ledgers.values().flat_map(|ledger| ledger.attachments.values().cloned()));
    files
        .map(|(path, file)| (path, file.checksum))
        .chain(attached.into_iter().map(|found| (found.path, found.checksum)))
        .collect()
}

/// Reads everything back: the journal, every file's checksum, each table's fingerprint and its Delta log, of which
/// it writes any commit that is missing.
pub fn verify(store: &Store) -> Result<Verified> {
    let entries = store.entries()?;
    let mut problems = Vec::new();
    let journal = store.storage.list("journal").map_err(Error::io("list", "the journal"))?;
    if journal.iter().filter(|(path, _)| path.ends_with(".json")).count() > entries.len() {
        problems
            .push(format!("{} is missing, and the entries after it are cut off", entry_path(store.last_entry() + 1)));
    }
    let (required, past) = (needed(&entries, |_| false), needed(&entries, |_| true));
    let damage = |(path, checksum): (&String, &Digest)| match store.checked_bytes(path, *checksum) {
        Err(error) if error.is_missing_file() && !required.contains_key(path) => None,
        other => Some(other.err().map(|error| error.to_string())),
    };
    let files: Vec<Option<String>> = past.par_iter().filter_map(damage).collect();
    problems.extend(files.iter().flatten().cloned());
    for (at, update) in
        entries.iter().filter_map(|entry| Some((entry.at, entry.update.as_ref().filter(|update| update.delta_commit)?)))
    {
        let (path, commit) =
            (delta::commit_path(&update.asset, update.head.delta_commits), delta::commit(update, at.0 / 1000)?);
        if !store.has(&path)? {
            create_once(&*store.storage, &path, &commit)?;
        }
        problems.extend(store.checked_bytes(&path, Digest::of_bytes(&commit)).err().map(|error| error.to_string()));
    }
    if problems.is_empty() {
        for asset in store.assets() {
            problems.extend(check_table(store, &asset)?);
        }
    }
    Ok(Verified { entries: entries.len() as u64, files: files.len() as u64, problems })
}

fn check_table(store: &Store, asset: &str) -> Result<Option<String>> {
    let (head, ledger) = (store.head(asset), store.ledger(asset)?);
    if ledger.columns.is_empty() {
        return Ok(None);
    }
    let foreign = delta::commit_path(asset, head.delta_commits + 1);
    if store.has(&foreign)? {
        return Ok(Some(format!("{foreign} was written by another tool; only Tidegate may write its tables")));
    }
    let pieces = ledger.pieces(&[Holding::Table]);
    let sums =
        store.scan(&pieces, &ledger.columns, |_, batch| Ok::<Digest, Error>(row_hashes(&batch).into_iter().sum()))?;
    let found = fingerprint(&ledger.columns, totals(&pieces).0, sums.into_iter().flatten().sum());
    Ok((found != head.fingerprint).then(|| format!("the rows of `{asset}` do not match its fingerprint")))
}
