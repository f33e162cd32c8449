//! What `/metrics` tells Prometheus.
//!
//! Invariant: no label comes from a request, so a client can neither leak a value into one nor multiply them.

use std::time::Duration;

use axum::http::StatusCode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::edition::Edition;
use crate::routes::{PREDICT, table};

type Labels<const N: usize> = [(&'static str, String); N];

pub(crate) struct Metrics {
    registry: Registry,
    /// The last is for any other path. A reply of 200 is counted with no search among labels.
    routes: Vec<(&'static str, Counter, Histogram)>,
    requests: Family<Labels<2>, Counter>,
    pushed: Counter,
    predictions: Family<Labels<2>, Counter>,
    versions: Family<Labels<1>, Gauge>,
    drifted: Family<Labels<1>, Gauge>,
    troubles: Gauge,
}

impl Metrics {
    pub fn new() -> Self {
        let requests = Family::<Labels<2>, Counter>::default();
        let seconds =
            Family::<Labels<1>, _>::new_with_constructor(|| Histogram::new(exponential_buckets(2.5e-5, 2.0, 20)));
        let route = |path: &'static str| {
            let times = seconds.get_or_create_owned(&[("route", path.to_owned())]);
            (path, requests.get_or_create_owned(&labels(path, StatusCode::OK)), times)
        };
        let routes = table().into_iter().map(|(_, path, _)| path).chain(["other"]).map(route).collect();
        let (pushed, predictions, versions, drifted, troubles) = Default::default();
        let mut all = Self {
            registry: Registry::with_prefix("tidegate"),
            routes,
            requests,
            pushed,
            predictions,
            versions,
            drifted,
            troubles,
        };
        let registry = &mut all.registry;
        registry.register("requests", "Replies, by route and status", all.requests.clone());
        registry.register("request_seconds", "From a request's headers to its reply", seconds);
        registry.register("pushed_rows", "Rows that were pushed and acknowledged", all.pushed.clone());
        registry.register("predictions", "Rows that were predicted", all.predictions.clone());
        registry.register("champion_version", "The version that is served", all.versions.clone());
        registry.register("drifted_inputs", "Inputs that are served unlike they were trained", all.drifted.clone());
        registry.register("troubles", "Things that could not be reloaded", all.troubles.clone());
        all
    }

    pub fn replied(&self, path: &str, status: StatusCode, took: Duration) {
        let path = if path.starts_with("/predict/") { PREDICT } else { path };
        let place = self.routes.iter().position(|(route, ..)| *route == path).unwrap_or(self.routes.len() - 1);
        let (route, fine, seconds) = &self.routes[place];
        if status == StatusCode::OK {
            fine.inc()
        } else {
            self.requests.get_or_create(&labels(route, status)).inc()
        };
        seconds.observe(took.as_secs_f64());
    }

    pub fn pushed(&self, rows: usize) {
        self.pushed.inc_by(rows as u64);
    }

    pub fn predicted(&self, model: &str, version: u64, rows: usize) {
        self.predictions
            .get_or_create(&[("model", model.to_owned()), ("version", version.to_string())])
            .inc_by(rows as u64);
    }

    pub fn drifted(&self, model: &str, inputs: usize) {
        self.drifted.get_or_create(&[("model", model.to_owned())]).set(inputs as i64);
    }

    pub fn text(&self, edition: &Edition) -> String {
        self.troubles.set(edition.troubles.len() as i64);
        for (name, champion) in &edition.champions {
            self.versions.get_or_create(&[("model", name.clone())]).set(champion.version() as i64);
        }
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry).expect("a string takes any text");
        text
    }
}

fn labels(route: &str, status: StatusCode) -> Labels<2> {
    [("route", route.to_owned()), ("status", status.as_str().to_owned())]
}
