//! Brings each group's store up to date: by what has changed if it can, and else by filling it anew.
//!
//! Invariant: while a gate holds back a group, or a step on its route, its store takes nothing from the tables and
//! loses nothing. The caller holds the lock.

use std::sync::Arc;

use tidegate_core::{Column, Digest, Duration, Instant};
use tidegate_online::{Header, Lookups, Place, Shape, Update};
use tidegate_project::sql::TableName;
use tidegate_project::{Asset, FeatureGroup, Kind};
use tidegate_store::{Basis, Ledger, Store};

use super::Group;
use super::changes::{Change, Files, Filling};
use super::log::Log;
use super::replay::replay;
use super::route::{self, Route, basis, is_edited};
use super::waiting::{PUSHED, is_upserted};
use crate::features::Bound;
use crate::model::{Retired, derivation};
use crate::{Error, Result, Runner, tables};

/// How long after its time a row may still be asked about, whatever runs have happened meanwhile.
const LATENESS: Duration = Duration::seconds(3600);

/// A group, and all that can be told of its store without opening a table.
pub(super) struct Wanted<'a> {
    pub asset: &'a Asset,
    pub definition: &'a FeatureGroup,
    /// From an upserted source to the group's table, if a route could lead that way.
    path: Option<Vec<&'a Asset>>,
    /// What says how far the path's steps have let the source through. None if no run builds them any longer.
    gates: Option<&'a Store>,
}

/// The groups that have been built.
pub(super) fn groups<'a>(runner: &Runner<'a>) -> Vec<Wanted<'a>> {
    let wanted = |asset: &'a Asset| {
        let Kind::Features(definition) = &asset.kind else { return None };
        let is_built = [&asset.name, &definition.from.value].iter().all(|name| runner.store.head(name).version > 0);
        is_built.then(|| Wanted { asset, definition, path: route::path(runner, definition), gates: Some(runner.store) })
    };
    runner.project.assets.values().filter_map(wanted).collect()
}

/// The header as of this run. Its horizon is a midnight, since that is the time of a row which has only a date.
fn advanced(runner: &Runner, header: Header) -> Header {
    let (as_of, zone) = (header.as_of.max(runner.as_of), runner.project.zone);
    let horizon = Instant::midnight((as_of - LATENESS).date(zone), zone);
    Header { as_of, horizon: horizon.max(header.horizon), ..header }
}

impl Wanted<'_> {
    /// Does `work` on a group that only a champion still needs, with the runner that it has to be seen by.
    pub fn retired(
        today: &Runner,
        Retired { name, definition, derivation, .. }: &Retired,
        work: impl FnOnce(&Runner, &Wanted) -> Result<Group>,
    ) -> Result<Group> {
        let then = derivation.as_ref().map(|then| then.restored(today)).transpose()?;
        let (project, store) = then.as_ref().map_or((today.project, today.store), |(project, store)| (project, store));
        let project = &definition.restored(project, name)?;
        let (runner, asset) = (&Runner { project, store, ..today.clone() }, project.asset(name)?);
        let Kind::Features(definition) = &asset.kind else { unreachable!("it was restored as a group") };
        let path = match derivation {
            None => route::path(runner, definition),
            Some(then) => {
                let source = then.source.iter().filter_map(|name| project.assets.get(name)).find(|it| is_upserted(it));
                let steps = then.steps.iter().filter_map(|step| project.assets.get(&step.name));
                source.map(|source| [source].into_iter().chain(steps).collect())
            }
        };
        let is_built = path.iter().flatten().all(|asset| today.project.assets.contains_key(&asset.name));
        let group = work(runner, &Wanted { asset, definition, path, gates: is_built.then_some(today.store) })?;
        Ok(Group { stops_backdating: false, ..group })
    }

    /// Of all that the store depends on besides rows. If it changes, the store is filled anew.
    fn definition(&self, runner: &Runner) -> Result<Digest> {
        let (store, own) = (runner.store, basis(runner, self.asset));
        let settings = |asset: &&Asset| {
            let (Basis { code, settings, variables, .. }, head) = (basis(runner, asset), store.head(&asset.name));
            Digest::of(&(code, settings, variables, &head.basis.valid, head.created))
        };
        let path: Vec<_> = self.path.iter().flatten().map(settings).collect();
        let mut rejected = Vec::new();
        if let Some(source) = self.path.as_ref().map(|path| path[0]) {
            // Rejected pushes must leave the store. A partition's are known only when the next run has passed.
            let ledger = store.ledger(&source.name)?;
            let is_open = source.loading.partition.is_some() && store.head(&source.name).stopped;
            let parts = ledger
                .notes
                .set_aside
                .iter()
                .filter(|(_, name)| source.loading.partition.is_some() || name.starts_with(PUSHED));
            rejected.extend(parts.map(|(part, _)| (*part, is_open)));
        }
        Ok(Digest::of(&(own.settings, own.variables, own.valid, path, rejected)))
    }

    fn tables(&self, store: &Store) -> Digest {
        let names =
            self.path.iter().flatten().map(|asset| &asset.name).chain([&self.definition.from.value, &self.asset.name]);
        Digest::of(&Vec::from_iter(
            names.map(|name| store.head(name)).map(|head| (head.entry, head.content, head.created)),
        ))
    }

    fn pushed(&self, store: &Store) -> Result<u64> {
        self.path.as_ref().map_or(Ok(0), |path| Log::new(store, &path[0].name).end())
    }

    /// Whether the store lacked nothing but the run's `$as_of`. It opens no table and plans no SQL.
    pub fn touch(&self, runner: &Runner, place: &dyn Place) -> Result<bool> {
        let store = place.store(&self.asset.name);
        let wanted = (self.definition(runner)?, self.tables(runner.store), self.pushed(runner.store)?);
        let is_current = |header: &Header| {
            (header.definition, header.tables, header.pushed) == wanted
                && !header.is_partial
                && header.as_of <= runner.as_of
        };
        let Some(header) = store.header()?.filter(is_current) else { return Ok(false) };
        Update::change(&*store, header, advanced(runner, header)).finish(None)?;
        Ok(true)
    }

    /// Whether its path starts at this source, and a step on it has not been built from the latest of its input.
    pub fn is_behind(&self, source: &str) -> bool {
        let (Some(store), Some(path)) = (self.gates, &self.path) else { return false };
        let is_behind = |pair: &[&Asset]| {
            let seen = store.head(&pair[1].name).basis.inputs.get(&pair[0].name).copied();
            seen.is_some_and(|seen| seen.content != store.head(&pair[0].name).content.table)
        };
        path[0].name == source && path.windows(2).any(is_behind)
    }

    /// The source as the steps on the path last saw it, if it has moved on since.
    fn seen(&self) -> Result<Option<TableName>> {
        let behind = self.gates.zip(self.path.as_ref()).filter(|(_, path)| self.is_behind(&path[0].name));
        let Some((store, path)) = behind else { return Ok(None) };
        let mut table = TableName::published(&self.definition.from.value);
        for input in path.iter().rev().skip(1) {
            let (head, _) = tables::find(store, &table, None)?;
            let seen = head.basis.inputs.get(&input.name).map(|seen| seen.version);
            table = TableName { version: seen, ..TableName::published(&input.name) };
        }
        Ok(Some(table))
    }

    /// An asset whose edit no run has built, and which bringing the store up to date would put into service.
    pub fn unbuilt_edit(&self, runner: &Runner, place: &dyn Place) -> Result<Option<String>> {
        if is_edited(runner, self.asset) {
            return Ok(Some(self.asset.name.clone()));
        }
        let (header, definition) = (place.store(&self.asset.name).header()?, self.definition(runner)?);
        if header.is_none_or(|header| header.definition == definition) {
            return Ok(None);
        }
        let upstream = runner.project.select(std::slice::from_ref(&self.asset.name))?;
        Ok(upstream.into_iter().find(|asset| is_edited(runner, asset)).map(|asset| asset.name.clone()))
    }

    /// Why its store stands still, if it does.
    pub fn held(&self, store: &Store, group: &Group) -> Option<String> {
        match &group.route {
            _ if store.head(&self.asset.name).stopped => Some("its gate has stopped it".to_owned()),
            Some(route) if self.is_behind(&route.source) => {
                Some(format!("`{}` has not been built from the latest `{}`", self.definition.from.value, route.source))
            }
            _ => None,
        }
    }

    pub fn compile(&self, runner: &Runner, place: &dyn Place) -> Result<Group> {
        let (store, bindings, unused) = (runner.store, runner.bindings(), Basis::default());
        let job = runner.job(self.asset, &bindings, &unused, &[], 0);
        let bound = Bound::compile(&job, self.definition, self.definition.values.iter().collect())?;
        let values =
            self.definition.values.iter().zip(bound.types()?).map(|(value, kind)| Column::new(&value.name, kind));
        let route = match &self.path {
            Some(path) => Route::new(runner, path, &store.ledger(&path[0].name)?.columns)?.map(Arc::new),
            None => None,
        };
        let kinds = |columns: &[Column]| columns.iter().map(|column| column.kind.clone()).collect::<Vec<_>>();
        let shape =
            Shape { group: bound.group.clone(), entity: kinds(&bound.reader.entity), key: kinds(&bound.reader.key) };
        let (own, created) = (basis(runner, self.asset), store.head(&self.asset.name).created);
        // With the steps in it, a server that has yet to hear of an edit to them finds the store lost, and waits.
        let steps = derivation::code(store, &self.definition.from.value);
        let types = (&shape.entity, &shape.key, &shape.group.inputs);
        let digest = Digest::of(&(own.settings, own.variables, created, steps, types));
        let needed = route.as_ref().map(|route| route.needs(&bound.reader));
        Ok(Group {
            name: self.asset.name.clone(),
            entity: bound.reader.entity.clone(),
            key: bound.key.clone(),
            values: values.collect(),
            lookups: Lookups::new(place.store(&self.asset.name), shape, digest),
            definition: self.definition(runner)?,
            columns: Digest::of(&(needed, bound.reader.columns())),
            stops_backdating: self.definition.known_at.is_none()
                && route.as_ref().is_some_and(|route| !route.has_steps()),
            reader: bound.reader,
            route,
            clock: store.clock(),
            zone: runner.project.zone,
            env: runner.project.env.clone(),
        })
    }

    /// The store will answer from `runner.as_of`. Only a run may move that back.
    pub fn sync(&self, runner: &Runner, place: &dyn Place, is_run: bool) -> Result<Group> {
        let (store, group) = (runner.store, self.compile(runner, place).map_err(|error| self.locate(error))?);
        let (online, pushed) = (&*group.lookups.store, self.pushed(store)?);
        let before = match group.header() {
            Err(tidegate_online::Error::Lost) => None,
            other => Some(other?).filter(|header| header.pushed <= pushed && (!is_run || header.as_of <= runner.as_of)),
        };
        let unfilled = Header { as_of: Instant(i64::MIN), horizon: Instant(i64::MIN), ..Header::default() };
        let Header { as_of, horizon, .. } = advanced(runner, before.unwrap_or(unfilled));
        let (shape, tables) = (group.lookups.digest, self.tables(store));
        let after = Header {
            shape,
            definition: group.definition,
            columns: group.columns,
            tables,
            pushed,
            as_of,
            horizon,
            ..Header::default()
        };
        let with_pushes = |change: Change, since: u64, table: Option<&Ledger>| -> Result<Change> {
            if let (Change::Revise(rows, signs), Some(route)) = (&change, &group.route) {
                let (more_rows, more_signs) = replay(runner, &group, route, (since, table), horizon)?;
                rows.add(more_rows)?;
                signs.add(more_signs)?;
            }
            Ok(change)
        };
        let is_held = self.held(store, &group).is_some();
        if let Some(before) = before.filter(|before| is_held || before.tables == tables) {
            let after = Header { tables: before.tables, serial: before.serial, ..after };
            if after != before {
                let change = with_pushes(Change::from((vec![], vec![])), before.pushed, None)?;
                change.apply(&group, Update::change(online, before, after), None)?;
            }
            return Ok(group);
        }
        let ledger: Arc<Ledger> = match (&group.route, self.seen()?) {
            (Some(_), Some(seen)) => tables::find(store, &seen, None)?.1,
            (Some(route), None) => store.ledger(&route.source)?,
            (None, _) => store.ledger(&self.definition.from.value)?,
        };
        let filling = Filling { runner, group: &group, ledger: &ledger, horizon };
        let note = Some(serde_json::to_vec(&filling.files()).map_err(Error::compute)?);
        let files =
            before.map(|_| online.note()).transpose()?.flatten().and_then(|note| serde_json::from_slice(&note).ok());
        let change = files.map(|files: Files| filling.since(&files)).transpose()?.flatten();
        if let Some((before, change)) = before.zip(change) {
            use tidegate_online::Error::{Damaged, Lost, Moved};
            match with_pushes(change, before.pushed, None)?.apply(
                &group,
                Update::change(online, before, after),
                note.clone(),
            ) {
                Err(Lost | Moved | Damaged) => {}
                other => return other.map(|()| group).map_err(Error::from),
            }
        }
        let all = filling.since(&Files::new())?.ok_or_else(|| Error::compute("a table has lost a file"))?;
        with_pushes(all, 0, Some(&ledger))?.apply(&group, Update::fill(online, after)?, note)?;
        Ok(group)
    }

    fn locate(&self, error: Error) -> Error {
        match error {
            Error::Wrong(problem) if problem.file.is_none() => problem.in_file(&self.asset.file).into(),
            other => other,
        }
    }
}
