//! Sends what is waiting, to every destination at once and to each in order.
//!
//! Invariant: an alert counts as delivered only after its destination has taken it, so a crash can repeat one but
//! cannot lose one.

use std::io;

use itertools::Itertools;
use serde::Serialize;
use tidegate_core::{Cancel, Duration};
use tidegate_project::Destination;
use tidegate_store::Store;

use super::Alerts;
use super::alert::Alert;
use super::incidents::{About, Event, Waiting};
use super::send::{Miss, send};
use crate::folder;

/// No attempt starts later than this into a round, which is how long a failing destination can delay a run's end.
const PATIENCE: Duration = Duration::seconds(4);
const WAITS: [Duration; 2] = [Duration(250_000), Duration(1_000_000)];

#[derive(Debug, Serialize)]
pub struct Delivery {
    pub destination: String,
    /// The summaries of the alerts that it took.
    pub sent: Vec<String>,
    pub waiting: usize,
    pub error: Option<String>,
}

impl Alerts<'_> {
    /// Reports on each destination that had something waiting.
    pub fn deliver(&self, cancel: &Cancel) -> io::Result<Vec<Delivery>> {
        if self.peek()?.waiting.is_empty() {
            return Ok(vec![]);
        }
        let store = self.store().ok();
        let deliveries = self.to_each(|to| self.catch_up_with(to, store.as_ref(), cancel));
        let all = self.project.alerts.iter().map(Destination::digest).collect();
        // What a project that does not load has of its destinations may not be all of them.
        if self.is_whole {
            self.change(|incidents| incidents.waiting.retain(|waiting| !waiting.delivered.is_superset(&all)))?;
        }
        deliveries.into_iter().filter_ok(|delivery| delivery.waiting + delivery.sent.len() > 0).collect()
    }

    /// Sends an alert that is about nothing, once, and keeps no record of it.
    pub fn test(&self, cancel: &Cancel) -> Vec<Delivery> {
        let about = About::Other { summary: "this is a test, and nothing is wrong".to_owned(), problems: vec![] };
        let alert = Alert::of(&Waiting::new(Event::Test, self.clock.now(), about), self.project, None);
        self.to_each(|to| {
            let error = send(&alert, to, self.project, cancel).err().map(|miss| miss.why);
            let sent = Vec::from_iter(error.is_none().then(|| alert.summary.clone()));
            Delivery { destination: to.to_string(), sent, waiting: 0, error }
        })
    }

    fn to_each<T: Send>(&self, work: impl Fn(&Destination) -> T + Sync) -> Vec<T> {
        std::thread::scope(|scope| {
            let destinations = self.project.alerts.iter().unique_by(|to| to.digest());
            let threads = destinations.map(|to| scope.spawn(|| work(to))).collect_vec();
            threads.into_iter().map(|thread| thread.join().expect("sending does not panic")).collect()
        })
    }

    fn catch_up_with(&self, to: &Destination, store: Option<&Store>, cancel: &Cancel) -> io::Result<Delivery> {
        let (digest, patience) = (to.digest(), cancel.within(Some(PATIENCE)));
        let (turn, mut error) = (self.folder.open(&format!("sending-{}", digest.short()))?, None);
        while !folder::take(&turn)? && error.is_none() {
            error = patience.sleep(Duration(20_000)).err().map(|_| "another process is still sending to it".to_owned());
        }
        let mut queue = self.peek()?.waiting;
        queue.retain(|waiting| !waiting.delivered.contains(&digest));
        let (mut sent, has_turn) = (Vec::new(), error.is_none());
        for waiting in queue.iter().filter(|_| has_turn) {
            // Bad news may pass an alert that was refused. Good news may not, or the last word would be out of date.
            if error.is_some() && waiting.event == Event::Recovered {
                continue;
            }
            let alert = Alert::of(waiting, self.project, store);
            let mut waits = WAITS.iter().take(if error.is_none() { WAITS.len() } else { 0 });
            let outcome = loop {
                match send(&alert, to, self.project, cancel) {
                    Err(_) if waits.next().is_some_and(|wait| patience.sleep(*wait).is_ok()) => {}
                    outcome => break outcome,
                }
            };
            match outcome {
                Ok(()) => {
                    self.change(|incidents| {
                        let its = incidents.waiting.iter_mut().filter(|other| other.id == waiting.id);
                        its.for_each(|waiting| waiting.delivered.extend([digest]));
                    })?;
                    sent.push(alert.summary);
                }
                Err(Miss { why, is_refusal }) => {
                    error = Some(why);
                    if !is_refusal || patience.check().is_err() {
                        break;
                    }
                }
            }
        }
        Ok(Delivery { destination: to.to_string(), waiting: queue.len() - sent.len(), sent, error })
    }
}
