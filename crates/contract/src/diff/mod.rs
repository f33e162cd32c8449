//! What changed between two versions of a contract, and whom it breaks.
//!
//! Every change is judged in both directions, and the mode only picks which of the two count.

mod avro;
mod promise;
mod protobuf;
mod table;

use std::path::Path;
use std::str::FromStr;

use serde::Serialize;
use tidegate_core::Zone;
use tidegate_project::{Asset, Env, Problem, read_text};

use self::table::Table;
use crate::odcs::{Document, is_odcs};
use crate::yaml::one_line;

/// Who must not be broken, in the words of Confluent's schema registry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// Readers of the new contract can read data that was written under the old one.
    Backward,
    /// Readers of the old contract can read data that is written under the new one. This protects consumers.
    #[default]
    Forward,
    /// Both.
    Full,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Change {
    /// The table of an ODCS contract or the Protobuf message. Other files describe one table, and do not name it.
    pub table: Option<String>,
    /// `address.city` for a part of a nested column.
    pub column: Option<String>,
    /// Reads on from the column's name, as in "was removed".
    pub what: String,
    /// In the mode that was asked for.
    pub breaking: bool,
    /// This change deprecates the column.
    pub deprecated: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Breaks {
    old_readers: bool,
    new_readers: bool,
}

const NOBODY: Breaks = Breaks { old_readers: false, new_readers: false };
const OLD_READERS: Breaks = Breaks { old_readers: true, new_readers: false };
const EVERYBODY: Breaks = Breaks { old_readers: true, new_readers: true };

struct Changes {
    mode: Mode,
    /// The table that is being compared.
    table: Option<String>,
    found: Vec<Change>,
}

enum Schema {
    Tables(Vec<Table>),
    Avro(Box<apache_avro::Schema>),
    Protobuf(prost_reflect::FileDescriptor),
}

/// Compares two files, each an asset's YAML or SQL, an ODCS contract, an Avro schema (`.avsc`) or Protobuf (`.proto`).
pub fn diff(old: &Path, new: &Path, mode: Mode, env: &Env) -> Result<Vec<Change>, Problem> {
    let within = |path: &Path, problem: Problem| problem.in_file(&path.to_string_lossy());
    let read = |path| Schema::read(path, env).map_err(|problem| within(path, problem));
    let mut changes = Changes { mode, table: None, found: Vec::new() };
    match (read(old)?, read(new)?) {
        (Schema::Avro(old), Schema::Avro(new)) => avro::compare(&old, &new, &mut changes)?,
        (Schema::Protobuf(old), Schema::Protobuf(new)) => protobuf::compare(&old, &new, &mut changes),
        (was, now) => {
            let tables = |schema: Schema, path| schema.tables().map_err(|problem| within(path, problem));
            table::compare_all(&tables(was, old)?, &tables(now, new)?, &mut changes)?;
        }
    }
    Ok(changes.found.into_iter().map(|change| Change { what: one_line(&env.redact(&change.what)), ..change }).collect())
}

impl Schema {
    fn read(path: &Path, env: &Env) -> Result<Self, Problem> {
        let text = read_text(path)?;
        match path.extension().unwrap_or_default().to_string_lossy().to_lowercase().as_str() {
            "avsc" => avro::read(&text).map(|schema| Self::Avro(schema.into())),
            "proto" => protobuf::read(path).map(Self::Protobuf),
            _ if is_odcs(&text) => {
                let document = Document::read(&text)?;
                let tables = document.schema.iter().map(|table| Table::of_odcs(&document, table));
                tables.collect::<Result<_, _>>().map(Self::Tables)
            }
            _ => {
                let asset = Asset::standalone(&path.to_string_lossy(), &text, Zone::UTC, env)?;
                Ok(Self::Tables(vec![Table::of_asset(&asset)]))
            }
        }
    }

    fn tables(self) -> Result<Vec<Table>, Problem> {
        match self {
            Self::Tables(tables) => Ok(tables),
            Self::Avro(schema) => Ok(vec![avro::table(&schema)?]),
            Self::Protobuf(file) => Ok(protobuf::tables(&file)),
        }
    }
}

impl Changes {
    /// An empty `column` is the table itself.
    fn add(&mut self, column: &str, what: impl Into<String>, breaks: Breaks) {
        let breaking = match self.mode {
            Mode::Backward => breaks.new_readers,
            Mode::Forward => breaks.old_readers,
            Mode::Full => breaks != NOBODY,
        };
        let column = (!column.is_empty()).then(|| column.to_owned());
        self.found.push(Change { table: self.table.clone(), column, what: what.into(), breaking, deprecated: false });
    }

    fn added(&mut self, column: &str, required: bool) {
        let what = if required { "was added, and is required" } else { "was added" };
        self.add(column, what, Breaks { old_readers: false, new_readers: required });
    }

    fn removed(&mut self, column: &str, deprecated: bool) {
        match deprecated {
            true => self.add(column, "was removed, after being deprecated", NOBODY),
            false => self.add(column, "was removed", OLD_READERS),
        }
    }

    fn retyped(&mut self, column: &str, old: &str, new: &str, breaks: Breaks) {
        if old != new {
            self.add(column, format!("changed type from {old} to {new}"), breaks);
        }
    }

    fn unit(&mut self, column: &str, old: Option<&str>, new: Option<&str>) {
        match (old, new) {
            (Some(old), Some(new)) if old != new => {
                self.add(column, format!("changed unit from {old} to {new}"), EVERYBODY);
            }
            (Some(old), None) => self.add(column, format!("is no longer said to be in {old}"), OLD_READERS),
            (None, Some(new)) => self.add(column, format!("is now said to be in {new}"), NOBODY),
            _ => {}
        }
    }

    fn deprecation(&mut self, column: &str, old: bool, new: bool) {
        if old != new {
            self.add(column, if new { "is now deprecated" } else { "is no longer deprecated" }, NOBODY);
            self.found.last_mut().into_iter().for_each(|change| change.deprecated = new);
        }
    }
}

impl FromStr for Mode {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.to_lowercase().as_str() {
            "backward" => Ok(Self::Backward),
            "forward" => Ok(Self::Forward),
            "full" => Ok(Self::Full),
            _ => Err(format!("`{text}` is not a mode; the choices are `backward`, `forward` and `full`")),
        }
    }
}

/// The name of a part of a nested column. Either half may be empty.
fn path(outer: &str, name: &str) -> String {
    [outer, name].into_iter().filter(|half| !half.is_empty()).collect::<Vec<_>>().join(".")
}
