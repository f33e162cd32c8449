//! Which assets are built when, and which runs are owed.
//!
//! Invariant: a schedule remembers only its next time, so any number of missed times is one run, and that run stays
//! owed until it has ended. Nothing here reads a clock.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;

use serde::{Deserialize, Serialize};
use tidegate_core::{Digest, Duration, Instant, Zone};
use tidegate_project::{Problems, Project, Schedule};

use crate::folder::{self, OwnFolder};

/// A clock that is set back by less than this repeats no run. Beyond it, the earlier time is taken to have been wrong.
const CORRECTION: Duration = Duration::seconds(3 * 3600);
/// A run that is still going when the next is due may only be slow, unless it has lasted this long.
const LONG: Duration = Duration::seconds(3600);
const FOLDER: &str = "schedule";
const TIMES: &str = "times.json";

/// A project's schedules, each with the assets that follow it.
#[derive(Clone, Debug)]
pub struct Plan {
    pub zone: Zone,
    pub slots: Vec<Slot>,
}

#[derive(Clone, Debug)]
pub struct Slot {
    /// The asset whose own schedule it is, or none for the project's.
    pub owner: Option<String>,
    pub schedule: Schedule,
    pub assets: BTreeSet<String>,
}

/// The next time of each schedule, by its owner.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Timetable(BTreeMap<String, Next>);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Next {
    schedule: Digest,
    at: Instant,
}

/// The right to be an instance's one scheduler, and the place of its timetable.
pub struct Post {
    folder: OwnFolder,
    _lock: File,
}

impl Plan {
    /// An asset follows its own schedule, or else both the project's and the nearest ones upstream of it.
    pub fn of(project: &Project) -> Result<Self, Problems> {
        let slot = |(owner, schedule): (Option<&str>, &Schedule)| Slot {
            owner: owner.map(str::to_owned),
            schedule: schedule.clone(),
            assets: BTreeSet::new(),
        };
        let mut slots: Vec<Slot> = project.schedules()?.into_iter().map(slot).collect();
        // For each asset, those upstream of it that have a schedule.
        let mut above: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
        for asset in project.assets.values() {
            let mut scheduled = BTreeSet::new();
            for input in asset.upstream().iter().filter_map(|name| project.assets.get(name)) {
                scheduled.extend(&above[input.name.as_str()]);
                scheduled.extend(input.schedule.is_some().then_some(input.name.as_str()));
            }
            let is_nearest = |owner: &str| scheduled.iter().all(|other| !above[other].contains(owner));
            let follows = |slot: &&mut Slot| match slot.owner.as_deref() {
                owner if asset.schedule.is_some() => owner == Some(&asset.name),
                Some(owner) => scheduled.contains(owner) && is_nearest(owner),
                None => true,
            };
            slots.iter_mut().filter(follows).for_each(|slot| slot.assets.extend([asset.name.clone()]));
            above.insert(&asset.name, scheduled);
        }
        slots.retain(|slot| !slot.assets.is_empty() || project.assets.is_empty());
        Ok(Self { zone: project.zone, slots })
    }

    /// The assets that no run would build, not even for the sake of another.
    pub fn left_out(&self, project: &Project) -> Vec<String> {
        let named = Vec::from_iter(self.slots.iter().flat_map(|slot| &slot.assets).cloned());
        let built = if named.is_empty() { vec![] } else { project.select(&named).unwrap_or_default() };
        project.assets.keys().filter(|name| built.iter().all(|asset| asset.name != **name)).cloned().collect()
    }

    /// Whether someone should hear that a run which is still going holds up the next.
    pub fn is_held_up(&self, started: Instant, now: Instant) -> bool {
        now > started + LONG && self.upcoming(started).next().is_some_and(|(at, _)| at <= now)
    }

    /// The runs that follow `after`, if none is late.
    pub fn upcoming(&self, after: Instant) -> impl Iterator<Item = (Instant, BTreeSet<String>)> {
        let mut timetable = Timetable::default();
        timetable.adopt(self, after);
        std::iter::from_fn(move || {
            let at = timetable.next()?;
            let assets = timetable.owed(self, at)?;
            timetable.served(self, at);
            Some((at, assets))
        })
    }
}

impl Slot {
    fn key(&self) -> &str {
        self.owner.as_deref().unwrap_or_default()
    }
}

impl Timetable {
    /// As the instance's scheduler last left it.
    pub fn kept(project: &Project) -> io::Result<Self> {
        OwnFolder::of(project, FOLDER).load(TIMES)
    }

    /// A schedule that is new or edited counts from `now`, but an edit does not cancel a run that is owed.
    pub fn adopt(&mut self, plan: &Plan, now: Instant) {
        let next = |slot: &Slot| {
            let (schedule, after) = (slot.schedule.digest(plan.zone), |time| slot.schedule.next(time, plan.zone));
            let at = match self.0.get(slot.key()) {
                Some(was) if was.at <= now || was.schedule == schedule && was.at <= after(now + CORRECTION)? => was.at,
                _ => after(now)?,
            };
            Some((slot.key().to_owned(), Next { schedule, at }))
        };
        self.0 = plan.slots.iter().filter_map(next).collect();
    }

    pub fn next(&self) -> Option<Instant> {
        self.0.values().map(|next| next.at).min()
    }

    /// The assets of every schedule whose time has come, which make one run.
    pub fn owed(&self, plan: &Plan, now: Instant) -> Option<BTreeSet<String>> {
        let due = plan.slots.iter().filter(|slot| self.0.get(slot.key()).is_some_and(|next| next.at <= now));
        due.map(|slot| slot.assets.clone()).reduce(|all, more| &all | &more)
    }

    /// The run that was owed at `started` has ended. Times that passed while it ran are owed in their turn.
    pub fn served(&mut self, plan: &Plan, started: Instant) {
        self.0.retain(|_, next| next.at > started);
        for slot in &plan.slots {
            if !self.0.contains_key(slot.key())
                && let Some(at) = slot.schedule.next(started, plan.zone)
            {
                self.0.insert(slot.key().to_owned(), Next { schedule: slot.schedule.digest(plan.zone), at });
            }
        }
    }
}

impl Post {
    /// None while another process has it.
    pub fn take(project: &Project) -> io::Result<Option<Self>> {
        let folder = OwnFolder::of(project, FOLDER);
        let lock = folder.open("lock")?;
        Ok(folder::take(&lock)?.then_some(Self { folder, _lock: lock }))
    }

    pub fn keep(&self, timetable: &Timetable) -> io::Result<()> {
        self.folder.save(TIMES, timetable)
    }
}
