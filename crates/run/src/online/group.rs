//! One feature group as it is served: what it has, and its values for some entities.

use std::sync::Arc;

use serde_json::Value;
use tidegate_core::{Clock, Column, Digest, Zone};
use tidegate_online::{Answer, Ask, Header, Lookups};
use tidegate_project::Env;
use tidegate_temporal::{Cell, Own};

use super::route::Route;
use super::{Refusal, cell_of_json, not_found};
use crate::features::Reader;

pub struct Group {
    pub name: String,
    pub entity: Vec<Column>,
    /// The key of its table, which may have none.
    pub key: Vec<Column>,
    /// Their names and types.
    pub values: Vec<Column>,
    pub(super) lookups: Lookups,
    pub(super) reader: Reader,
    /// None if no pushed row can reach it.
    pub(super) route: Option<Arc<Route>>,
    /// Whether a run would stop it for a revision that keeps its time.
    pub(super) stops_backdating: bool,
    /// As [`Header`] has them.
    pub(super) definition: Digest,
    pub(super) columns: Digest,
    pub(super) clock: Clock,
    pub(super) zone: Zone,
    pub(super) env: Env,
}

impl Group {
    /// A value's place in [`Self::values`].
    pub fn value(&self, name: &str) -> Result<usize, Refusal> {
        let names = || self.values.iter().map(|value| value.name.as_str());
        names().position(|other| other == name).ok_or_else(|| {
            not_found(
                format!("`{}` has no value named `{}`", self.name, tidegate_core::words::excerpt(name)),
                name,
                names(),
            )
        })
    }

    /// An entity, from one JSON value for each of [`Self::entity`].
    pub fn entity_of_json<'a>(&self, values: impl IntoIterator<Item = &'a Value>) -> Result<Vec<Cell>, Refusal> {
        values.into_iter().zip(&self.entity).map(|(value, column)| cell_of_json(value, column, self.zone)).collect()
    }

    /// For each ask in turn, an answer for each of `values`, which are places in [`Self::values`].
    ///
    /// It plans nothing and takes no lock. On Redis it waits for the network, for about a second at most.
    pub fn look_up(&self, values: &[usize], asks: &[Ask]) -> Result<Vec<Answer>, Refusal> {
        let suit = |cells: &[Cell], columns: &[Column]| {
            cells.len() == columns.len() && cells.iter().zip(columns).all(|(cell, column)| cell.suits(&column.kind))
        };
        let is_sound =
            |ask: &Ask| suit(&ask.entity, &self.entity) && (ask.own != Own::Key || suit(&ask.key, &self.key));
        if !asks.iter().all(is_sound) || values.iter().any(|value| *value >= self.values.len()) {
            return Err(Refusal::BadRequest(format!("the lookup does not suit the columns of `{}`", self.name)));
        }
        self.lookups.look_up(values, asks, self.clock.now()).map_err(|error| self.refusal(error))
    }

    /// The header, if the store is whole and was filled by this very definition.
    pub(super) fn header(&self) -> tidegate_online::Result<Header> {
        let header = self.lookups.header()?;
        let suits = (header.definition, header.columns) == (self.definition, self.columns) && !header.is_partial;
        if suits { Ok(header) } else { Err(tidegate_online::Error::Lost) }
    }

    pub(super) fn refusal(&self, error: tidegate_online::Error) -> Refusal {
        match error {
            tidegate_online::Error::Early { .. } | tidegate_online::Error::Forgotten { .. } => {
                Refusal::BadRequest(error.to_string())
            }
            tidegate_online::Error::Kernel(error @ tidegate_temporal::Error::Overflow { value, .. }) => {
                Refusal::BadRequest(format!("`{}:{}`: {error}", self.name, self.values[value].name))
            }
            other => Refusal::Unavailable(self.env.redact(&format!("`{}`: {other}", self.name))),
        }
    }
}
