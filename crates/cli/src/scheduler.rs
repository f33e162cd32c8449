//! The process that starts each run when it is due, and picks up edits meanwhile.
//!
//! Invariant: each run is a process of its own, so nothing that it does can end the scheduler, and none starts before
//! the last has ended.

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use itertools::Itertools;
use tidegate_core::words::counted;
use tidegate_core::{Cancel, Clock, Digest, Duration, Instant, Zone};
use tidegate_operations::alerts::{Alerts, Subject};
use tidegate_operations::schedule::{Plan, Post, Timetable};
use tidegate_project::{Env, Problem, Project};

use crate::arguments::Global;
use crate::failure::{Exit, Failure, Result};
use crate::output::Message;
use crate::watch::{deliver, kept};
use crate::workspace::Needs;

/// The clock is read this often, since a long sleep would not count the time that a laptop spends shut.
const TICK: Duration = Duration(200_000);
const BETWEEN_LOOKS: Duration = Duration::seconds(1);
/// How often alerts are tried again, and the project is read whatever its files' times say.
const BETWEEN_CHORES: Duration = Duration::seconds(60);

pub struct Scheduler<'a> {
    global: &'a Global,
    env: &'a Env,
    program: PathBuf,
    clock: Clock,
    stop: Cancel,
    post: Post,
    /// The last that loaded, and the last good schedules.
    project: Project,
    plan: Plan,
    timetable: Timetable,
    files: Digest,
    /// While it does not load, runs that come due stay owed.
    loads: bool,
    mistake: Option<Mistake>,
    running: Option<Running>,
}

struct Mistake {
    sentences: Vec<String>,
    is_told: bool,
}

struct Running {
    child: Child,
    started: Instant,
    assets: Vec<String>,
}

impl<'a> Scheduler<'a> {
    pub fn new(global: &'a Global, env: &'a Env, project: Project, plan: Plan, clock: Clock) -> Result<Self> {
        let failed = |error: io::Error| Failure::system(format!("the scheduler cannot start: {error}"));
        let post = Post::take(&project).map_err(failed)?.ok_or_else(|| {
            Problem::new(format!("a scheduler is already running for the instance `{}`", project.instance.name))
        })?;
        let stop = Cancel::default();
        let asked = stop.clone();
        ctrlc::set_handler(move || asked.interrupt()).map_err(io::Error::other).map_err(failed)?;
        // Asked for now, because once an upgrade has replaced the file the system no longer gives its path.
        let (program, timetable) =
            (std::env::current_exe().map_err(failed)?, Timetable::kept(&project).map_err(failed)?);
        let (files, loads, mistake, running) = (Digest::default(), true, None, None);
        Ok(Self { global, env, program, clock, stop, post, project, plan, timetable, files, loads, mistake, running })
    }

    pub fn serve(mut self) {
        let (mut looked, mut chores) = (None, None);
        self.adopt(self.plan.clone());
        self.announce();
        loop {
            let is_time_for_chores = has_passed(BETWEEN_CHORES, &mut chores);
            if has_passed(BETWEEN_LOOKS, &mut looked) || is_time_for_chores {
                self.look(is_time_for_chores);
            }
            self.collect();
            self.start();
            if is_time_for_chores {
                self.alert(|alerts| alerts.look_around(None));
                if self.running.as_ref().is_some_and(|run| self.plan.is_held_up(run.started, self.clock.now())) {
                    self.alert(|alerts| alerts.raise(Subject::Schedule, &[]));
                }
            }
            if self.stop.sleep(TICK).is_err() {
                break;
            }
        }
        if let Some(Running { child, .. }) = &mut self.running {
            // A run gives up within seconds of this. It can only fail if the run has ended already.
            tidegate_system::ask_to_stop(child).ok();
            child.wait().ok();
            self.collect();
        }
        Message::notice("the scheduler has stopped").say();
    }

    /// Picks up edits. A mistake is told when it is seen twice, so that a file caught half saved wakes nobody.
    fn look(&mut self, in_any_case: bool) {
        let files = self.project.stamp();
        let is_unsure = self.mistake.as_ref().is_some_and(|mistake| !mistake.is_told);
        if std::mem::replace(&mut self.files, files) == self.files && !is_unsure && !in_any_case {
            return;
        }
        let project =
            self.global.project(Needs::Assets, self.env).and_then(crate::watch::with_alerts).and_then(|project| {
                let (now, was) = (&project.instance.name, &self.project.instance.name);
                let moved = || format!("the first instance is now `{now}` and not `{was}`; start the scheduler again");
                if now == was { Ok(project) } else { Err(Problem::new(moved()).into()) }
            });
        self.loads = project.is_ok();
        let plan = project.and_then(|project| {
            self.project = project;
            Plan::of(&self.project).map_err(|problems| Failure::from(problems).under(&self.project.root))
        });
        match plan.map_err(|failure| failure.redacted(self.env)) {
            Ok(plan) => {
                let is_mended = self.mistake.take().is_some_and(|mistake| mistake.is_told);
                if self.adopt(plan) || is_mended {
                    self.announce();
                }
                if let Some(alerts) = Alerts::of(&self.project, self.clock.clone()) {
                    kept(alerts.loaded(&self.project));
                    is_mended.then(|| deliver(&alerts, &self.stop));
                }
            }
            Err(failure) => match self.mistake.as_mut().filter(|known| known.sentences == failure.sentences()) {
                None => self.mistake = Some(Mistake { sentences: failure.sentences(), is_told: false }),
                Some(Mistake { is_told: true, .. }) => {}
                Some(Mistake { is_told, .. }) => {
                    *is_told = true;
                    let (sentences, _) = (failure.sentences(), failure.tell(false));
                    let held = if self.loads { "" } else { ", and its runs wait until the project loads" };
                    Message::notice(format!("the last good schedule stays{held}")).say();
                    self.alert(|alerts| alerts.raise(Subject::Project, &sentences));
                }
            },
        }
    }

    /// Returns whether any time has changed.
    fn adopt(&mut self, plan: Plan) -> bool {
        let before = self.timetable.clone();
        self.timetable.adopt(&plan, self.clock.now());
        self.plan = plan;
        let has_changed = self.timetable != before;
        if has_changed {
            self.keep();
        }
        has_changed
    }

    fn start(&mut self) {
        let now = self.clock.now();
        let is_free = self.running.is_none() && self.loads && self.stop.check().is_ok();
        let Some(owed) = self.timetable.owed(&self.plan, now).filter(|_| is_free) else { return };
        let (assets, due) = (named(&self.project, &owed), self.timetable.next().unwrap_or(now));
        // The last good schedule may be of assets that have all gone, and to name none would be to build the rest.
        if !owed.iter().any(|name| self.project.assets.contains_key(name)) {
            return self.served(now);
        }
        Message::notice(format!("running {}, due {}", in_words(&assets), local(due, self.plan.zone))).say();
        let mut command = Command::new(&self.program);
        command.arg("-C").arg(&self.project.root).args(["--instance", &self.project.instance.name]);
        command.args(self.global.vars.iter().map(|(name, value)| format!("--var={name}={value}")));
        command.args(self.global.json.then_some("--json")).args(["schedule", "--due"]).args(&assets);
        match command.stdin(Stdio::null()).spawn() {
            Ok(child) => self.running = Some(Running { child, started: now, assets }),
            Err(error) => {
                let problem = format!("the run cannot be started: {error}");
                Message::error(&problem).say();
                self.alert(|alerts| alerts.raise(Subject::Run(assets), &[problem]));
                self.served(now);
            }
        }
    }

    /// Deals with the run's end, if it has come.
    fn collect(&mut self) {
        let Some(status) = self.running.as_mut().and_then(|running| running.child.try_wait().ok()?) else { return };
        let Some(Running { child, started, assets }) = self.running.take() else { return };
        let has_exited = |exit: Exit| status.code() == Some(exit as i32);
        if ![Exit::Fine, Exit::Stopped, Exit::Wrong, Exit::Failed].into_iter().any(has_exited) {
            // A signal to the whole group may reach the run a moment before it is noticed here.
            let is_stopping = self.stop.sleep(TICK).is_err();
            if !is_stopping {
                Message::error(format!("the run was killed ({status})")).say();
            }
            self.alert(|alerts| {
                alerts.look_around(Some(child.id()))?;
                if is_stopping { Ok(()) } else { alerts.raise(Subject::Run(assets), &[]) }
            });
            if is_stopping {
                return;
            }
        } else if has_exited(Exit::Wrong) {
            self.look(true);
            if !self.loads {
                return;
            }
        }
        self.served(started);
        if let Some(alerts) = Alerts::of(&self.project, self.clock.clone())
            && !self.plan.is_held_up(started, self.clock.now())
        {
            // The next chores send it.
            kept(alerts.on_time());
        }
    }

    fn served(&mut self, started: Instant) {
        self.timetable.served(&self.plan, started);
        self.keep();
        self.announce();
    }

    /// With a full disk the scheduler goes on, so that it is there when there is room again.
    fn keep(&self) {
        if let Err(error) = self.post.keep(&self.timetable) {
            Message::notice(format!("cannot save the timetable, so a restart may repeat a run: {error}")).say();
        }
    }

    fn announce(&self) {
        match self.timetable.next() {
            Some(next) => Message::notice(format!("the next run is due {}", local(next, self.plan.zone))).say(),
            None => Message::notice("nothing has a schedule now").say(),
        }
    }

    fn alert(&self, note: impl FnOnce(&Alerts) -> io::Result<()>) {
        if let Some(alerts) = Alerts::of(&self.project, self.clock.clone()) {
            kept(note(&alerts));
            deliver(&alerts, &self.stop);
        }
    }
}

/// Whether it is this long since `last`, which then becomes now.
fn has_passed(length: Duration, last: &mut Option<std::time::Instant>) -> bool {
    let has_passed = last.is_none_or(|last| last.elapsed() >= length.into());
    *last = if has_passed { Some(std::time::Instant::now()) } else { *last };
    has_passed
}

/// As `run` takes them: no names stand for all.
pub fn named(project: &Project, assets: &BTreeSet<String>) -> Vec<String> {
    let named = project.assets.keys().filter(|name| assets.contains(*name)).cloned().collect_vec();
    if named.len() == project.assets.len() { vec![] } else { named }
}

pub fn in_words(named: &[String]) -> String {
    match named.len() {
        0 => "every asset".to_owned(),
        1..=8 => tidegate_core::words::quoted(named),
        count => counted(count as u64, "asset"),
    }
}

pub fn local(time: Instant, zone: Zone) -> String {
    time.utc().with_timezone(&zone).format("%a %Y-%m-%d %H:%M:%S %:z").to_string()
}
