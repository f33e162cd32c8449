//! How rows become a table: `drop`, `upsert`, `partition` and `history`.

use serde::Serialize;
use tidegate_core::{Calendar, Every, Instant, Zone};

use crate::contract::Spelling;
use crate::problem::Result;
use crate::sql::{Expression, Sql};
use crate::yaml::{Fields, Node};

pub(crate) const KEYS: [&str; 4] = ["drop", "upsert", "partition", "history"];

#[derive(Clone, Debug, Default)]
pub struct Loading {
    /// Reasons and their conditions. A row is counted under the first that holds.
    pub drop: Vec<(String, Sql)>,
    pub upsert: Option<Upsert>,
    pub partition: Option<Partition>,
    /// Changed code leaves the partitions that are already built as they are.
    pub keep_history: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct Upsert {
    pub key: Vec<String>,
    pub order_by: Vec<String>,
    pub keep: Keep,
    pub delete_when: Option<Sql>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, serde::Deserialize)]
pub enum Keep {
    First,
    Last,
}

#[derive(Clone, Debug, Serialize)]
pub struct Partition {
    pub by: String,
    pub every: Every,
    /// Only a step has one.
    #[serde(skip)]
    pub start: Option<Instant>,
    /// A time in a step's last partition, if its data has come to an end.
    #[serde(skip)]
    pub end: Option<Instant>,
}

impl Loading {
    pub(crate) fn read(fields: &Fields, key: &[String], spell: Spelling, zone: Zone) -> Result<Self> {
        let mut drop = Vec::new();
        for (reason, node) in fields.get("drop").map(Node::rejoined).as_ref().map_or(Ok(&[][..]), Node::entries)? {
            drop.push((reason.value.clone(), Expression::read(node)?.row_wise()?));
        }
        Ok(Self {
            drop,
            upsert: fields.read("upsert", |node| Upsert::read(node, key, spell))?,
            partition: fields.read("partition", |node| Partition::read(node, spell, zone))?,
            keep_history: fields
                .read("history", |node| node.choice(&[("keep", true), ("rebuild", false)]))?
                .unwrap_or(false),
        })
    }
}

impl Upsert {
    fn read(node: &Node, key: &[String], spell: Spelling) -> Result<Self> {
        let whole = node.rejoined();
        let fields = whole.fields(&["order_by", "keep", "delete_when"])?;
        if key.is_empty() {
            return Err(node.line.problem("`upsert` needs a `key`").hint("add `key: COLUMN` beside it".to_owned()));
        }
        let keeps = [("last", Keep::Last), ("first", Keep::First)];
        Ok(Self {
            key: key.to_vec(),
            order_by: fields
                .read("order_by", Node::names)?
                .unwrap_or_default()
                .iter()
                .map(|name| spell(name))
                .collect(),
            keep: fields.read("keep", |node| node.choice(&keeps))?.unwrap_or(Keep::Last),
            delete_when: fields.read("delete_when", |node| Expression::read(node)?.row_wise())?,
        })
    }
}

impl Partition {
    fn read(node: &Node, spell: Spelling, zone: Zone) -> Result<Self> {
        let fields = node.fields(&["by", "every", "start", "end"])?;
        let lengths = [("hour", Every::Hour), ("day", Every::Day), ("week", Every::Week), ("month", Every::Month)];
        let instant = |node: &Node| node.instant(zone);
        let (start, end) = (fields.read("start", instant)?, fields.read("end", instant)?);
        if end.is_some_and(|end| start.is_none_or(|start| end < start)) {
            return Err(node.line.problem("`end` needs a `start` that is not after it"));
        }
        Ok(Self {
            by: spell(&fields.required("by")?.text()?),
            every: fields.required("every")?.choice(&lengths)?,
            start,
            end,
        })
    }

    /// The time by which the partitions that are due at `as_of` are complete.
    pub fn until(&self, calendar: Calendar, as_of: Instant) -> Instant {
        self.end.map_or(as_of, |end| as_of.min(calendar.end_of(calendar.start_of(end))))
    }
}
