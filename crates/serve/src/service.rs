//! What all requests share, and the watch that keeps it up to date.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use arc_swap::ArcSwap;
use axum::http::{StatusCode, Uri};
use tidegate_core::{Cancel, Duration};
use tidegate_project::Project;
use tidegate_python::Workers;
use tidegate_run::online::Features;
use tidegate_run::served::drift;
use tidegate_store::Store;
use tokio::sync::{Semaphore, watch};
use tokio::time::timeout;

use crate::edition::{Edition, Host, Loader};
use crate::failure::{Failure, Result};
use crate::metrics::Metrics;

/// How often the journal is looked at, how often what went wrong is tried again, and how often drift is judged.
const GLANCE: Duration = Duration(100_000);
const RETRY: Duration = Duration::seconds(1);
const REVIEW: Duration = Duration::seconds(60);

/// How long a request waits for the next edition, and how long it may compute. Both end before its limit does.
const PATIENCE: Duration = Duration::seconds(20);
pub(crate) const LONGEST_WORK: Duration = Duration::seconds(25);

/// Pushes wait while a run writes the online store, and must leave threads for the other routes.
const MOST_PUSHES: usize = 128;

pub struct Service {
    pub(crate) edition: ArcSwap<Edition>,
    pub(crate) python: Workers,
    pub(crate) metrics: Metrics,
    /// Each turn at Python is a process.
    pub(crate) python_turns: Arc<Semaphore>,
    pub(crate) push_turns: Arc<Semaphore>,
    /// Marked after each look at the journal, and any reload that came of it.
    looked: watch::Sender<()>,
}

impl Service {
    /// Brings the online store up to date, and loads every champion.
    pub fn open(host: &dyn Host, project: Project, store: Store, cancel: &Cancel) -> tidegate_run::Result<Arc<Self>> {
        let python = Workers::new(&project.root);
        let edition = Loader { host, python: &python, cancel }.first(project, store)?;
        edition.troubles.iter().for_each(|trouble| host.notice(trouble));
        Ok(Arc::new(Self {
            edition: ArcSwap::from_pointee(edition),
            python,
            metrics: Metrics::new(),
            python_turns: Semaphore::new(std::thread::available_parallelism().map_or(1, usize::from)).into(),
            push_turns: Semaphore::new(MOST_PUSHES).into(),
            looked: watch::Sender::new(()),
        }))
    }

    /// Counts a reply.
    pub fn observe(&self, uri: &Uri, status: StatusCode, took: std::time::Duration) {
        self.metrics.replied(uri.path(), status, took);
    }

    /// Follows the journal until `cancel` is interrupted. It needs a thread of its own.
    pub fn watch(&self, host: &dyn Host, cancel: &Cancel) {
        let loader = Loader { host, python: &self.python, cancel };
        let (mut loaded, mut reviewed, mut drifted) = (Instant::now(), None::<Instant>, BTreeMap::new());
        while cancel.sleep(GLANCE).is_ok() {
            let edition = self.edition.load_full();
            if !edition.store.is_current().unwrap_or(true)
                || !edition.is_cut_off && !edition.features.is_current()
                || !edition.troubles.is_empty() && loaded.elapsed() > RETRY.into()
            {
                self.reload(&loader, &edition);
                loaded = Instant::now();
            }
            self.looked.send_replace(());
            if reviewed.is_none_or(|then| then.elapsed() > REVIEW.into()) {
                self.review(host, &mut drifted);
                reviewed = Some(Instant::now());
            }
        }
    }

    fn reload(&self, loader: &Loader, before: &Edition) {
        let next = match loader.next(before) {
            _ if loader.cancel.check().is_err() => return,
            Ok(next) => next,
            Err(error) => {
                loader.host.notice(&format!("the store cannot be read: {error}"));
                loader.cancel.sleep(RETRY).ok();
                return;
            }
        };
        for trouble in next.troubles.iter().filter(|trouble| !before.troubles.contains(trouble)) {
            loader.host.notice(&format!("{trouble}\nwhat was loaded before keeps serving"));
        }
        if next.troubles.is_empty() && !before.troubles.is_empty() {
            loader.host.notice("all is up to date again");
        }
        for (name, champion) in &next.champions {
            if before.champions.get(name).is_none_or(|earlier| earlier.version() != champion.version()) {
                loader.host.notice(&format!("version {} of `{name}` is now served", champion.version()));
            }
        }
        self.edition.store(next.into());
    }

    /// Says when more of a model's inputs have drifted than at the last look.
    fn review(&self, host: &dyn Host, drifted: &mut BTreeMap<String, usize>) {
        let edition = self.edition.load_full();
        for name in edition.champions.keys() {
            let notices = drift::notices(&edition.project, &edition.store, name);
            self.metrics.drifted(name, notices.len());
            if drifted.insert(name.clone(), notices.len()).unwrap_or(0) < notices.len() {
                notices.iter().for_each(|notice| host.notice(&format!("`{name}`: {notice}")));
            }
        }
        host.alert_of_skew(&edition.project, &edition.store);
    }

    /// What `answer` makes of the present edition. If a run has just taken its online store away, that is the next one.
    pub(crate) async fn answer<T, F>(&self, answer: impl Fn(Arc<Edition>) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let mut began = None;
        loop {
            let edition = self.edition.load_full();
            let failure = match answer(edition.clone()).await {
                Err(failure) if failure.may_pass() => failure,
                outcome => return outcome,
            };
            let left =
                std::time::Duration::from(PATIENCE).saturating_sub(began.get_or_insert_with(Instant::now).elapsed());
            if timeout(left, self.succeeded(&edition, failure.is_unavailable())).await != Ok(true) {
                return Err(failure);
            }
        }
    }

    /// Waits for the edition after this one, if one is on its way.
    async fn succeeded(&self, edition: &Arc<Edition>, is_unavailable: bool) -> bool {
        let mut looked = self.looked.subscribe();
        let is_replaced = || !Arc::ptr_eq(&self.edition.load(), edition);
        let is_coming = !edition.is_cut_off
            && (!edition.store.is_current().unwrap_or(true) || is_unavailable && is_lost(&edition.features).await);
        // The look that is under way may have begun too early to see it.
        for _ in 0..2 {
            if is_coming && !is_replaced() {
                looked.changed().await.ok();
            }
        }
        is_replaced()
    }
}

/// Whether a store that is unavailable is about to be filled again, and not away, which only Redis can be.
async fn is_lost(features: &Arc<Features>) -> bool {
    let asked = features.clone();
    let is_current = async { timeout(RETRY.into(), blocking(None, move || Ok(asked.is_current()))).await };
    !features.is_remote() || matches!(is_current.await, Ok(Ok(false)))
}

/// Does the work on a thread that may block, once it has one of `turns`.
pub(crate) async fn blocking<T: Send + 'static>(
    turns: Option<&Arc<Semaphore>>,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let turn = match turns {
        Some(turns) => turns.clone().acquire_owned().await.ok(),
        None => None,
    };
    let done = tokio::task::spawn_blocking(move || (work(), turn).0).await;
    done.unwrap_or_else(|_| Err(Failure::internal("a bug in Tidegate; the server's log has the details")))
}
