//! What a run does for the online store once its tables are published, and tells of it.

use tidegate_online::Place;
use tidegate_project::Asset;
use tidegate_store::{Build, Status};

use super::sync::{Wanted, groups};
use super::waiting::{delete_consumed, is_upserted};
use super::{LOCK, lock, place};
use crate::job::published;
use crate::model::{Retired, retired};
use crate::{Error, Result, Runner};

/// Keeps the online store up to date, if it is in use. A group whose store cannot be updated has failed.
pub(crate) fn after_run(runner: &Runner, builds: &mut Vec<Build>) {
    let is_used = runner.store.local(LOCK).exists() || runner.project.online.is_some() && !groups(runner).is_empty();
    if is_used && runner.cancel.check().is_ok() {
        super::as_served(runner, |runner| update(runner, builds));
    }
}

fn update(runner: &Runner, builds: &mut Vec<Build>) {
    let (store, groups, turn) = (runner.store, groups(runner), lock(&runner.store.local(LOCK)));
    let mut note = |asset: &Asset, outcome: Result<()>| {
        if let Err(error) = outcome {
            fail(runner, builds, asset, &format!("the online store was not brought up to date: {error}"));
        }
    };
    let place =
        turn.as_ref().map_err(ToString::to_string).and_then(|_| place(runner).map_err(|error| error.to_string()));
    for group in &groups {
        let place = place.as_deref().map_err(|summary| Error::Compute { summary: summary.clone(), detail: None });
        let update = |place| match group.touch(runner, place)? {
            true => Ok(()),
            false => group.sync(runner, place, true).map(drop),
        };
        note(group.asset, place.and_then(update));
    }
    for source in runner.project.assets.values().filter(|asset| is_upserted(asset) && turn.is_ok()) {
        // A store that is filled anew while a step is stopped needs the pushes that the step has not had.
        if !groups.iter().any(|group| group.is_behind(&source.name)) {
            note(source, delete_consumed(store, &source.name));
        }
    }
    let (retired, Ok(place)) = (retired(runner), place) else { return };
    let kept = Vec::from_iter(groups.iter().map(|group| &group.asset.name).chain(retired.keys()).map(String::as_str));
    // What is left over is only space, and the next run tries again.
    place.keep_only(&kept).ok();
    for retired in retired.values() {
        tell_of_edit(runner, builds, retired, &*place);
    }
}

/// A champion that is kept from an edit goes on by the old steps. If those cannot take new rows, its inputs stand still,
/// which only a person can put right.
fn tell_of_edit(runner: &Runner, builds: &mut Vec<Build>, retired: &Retired, place: &dyn Place) {
    let Some(then) = retired.derivation.as_ref().filter(|_| retired.is_judged) else { return };
    let group = Wanted::retired(runner, retired, |runner, group| group.compile(runner, place));
    let (table, is_live) = (&then.table, group.is_ok_and(|group| group.route.is_some()));
    // A champion outlives its file.
    let asset =
        |model: &String| runner.project.assets.get(model).or(runner.project.assets.get(retired.definition.group()));
    for model in retired.models.iter().filter_map(asset) {
        let cause = format!("`{table}` is no longer what the champion learned from");
        let remedy = format!(
            "promote a version that has learned from it since, or if it means the same, `tidegate accept {}`",
            retired.definition.group()
        );
        if is_live {
            let notice = format!("{cause}, so it is served by the earlier steps; {remedy}");
            let own = builds.iter_mut().filter(|build| build.name == model.name);
            own.for_each(|build| build.notices.push(notice.clone()));
        } else {
            let error = format!("{cause}, so it is served from version {}, with no new rows; {remedy}", then.version);
            fail(runner, builds, model, &error);
        }
    }
}

/// An asset that has stopped or failed already keeps that status.
fn fail(runner: &Runner, builds: &mut Vec<Build>, asset: &Asset, error: &str) {
    let place = builds.iter().position(|build| build.name == asset.name).unwrap_or_else(|| {
        builds.push(published(Build::default(), runner.project, asset, &runner.store.head(&asset.name)));
        builds.len() - 1
    });
    let (build, error) = (&mut builds[place], runner.project.env.redact(error));
    if build.status.is_settled() {
        (build.status, build.error) = (Status::Failed, Some(error));
        runner.observer.finished(build);
    } else {
        build.notices.push(error);
    }
}
