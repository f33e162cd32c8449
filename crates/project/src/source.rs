//! `source`: where a table comes from outside the project.

use serde::{Serialize, Serializer};
use tidegate_core::settings::{DeclaredColumn, Reading};
use tidegate_core::{Column, Duration};

use crate::problem::Result;
use crate::yaml::{Fields, Node, Scalar};
use crate::{Contract, Function};

const FILE_KEYS: [&str; 7] = ["delimiter", "decimal", "encoding", "skip", "sheet", "nulls", "gone"];
const DATABASE_KEYS: [&str; 4] = ["table", "query", "cursor", "lookback"];
const ORIGINS: [&str; 3] = ["files", "database", "delta"];

#[derive(Clone, Debug, Serialize)]
pub struct Source {
    pub origin: Origin,
    pub reading: Reading,
}

/// Which files match is a matter of deliveries, not of settings, so paths are left out of digests.
#[derive(Clone, Debug, Serialize)]
pub enum Origin {
    Files {
        #[serde(skip)]
        patterns: Vec<Scalar>,
        #[serde(skip)]
        gone: Gone,
    },
    Database(Database),
    /// It is called on every run, so a change to its code is only a new delivery.
    Python(#[serde(skip)] Function),
    Delta(#[serde(serialize_with = "as_written")] Scalar),
}

#[derive(Clone, Debug, Serialize)]
pub struct Database {
    /// A new password in the environment is not a new source.
    #[serde(serialize_with = "as_written")]
    pub url: Scalar,
    pub rows: String,
    pub is_query: bool,
    pub cursor: Option<String>,
    #[serde(skip)]
    pub lookback: Option<Duration>,
}

/// What becomes of the rows of a loaded file that no longer exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Gone {
    Stop,
    Keep,
    Drop,
}

impl Source {
    pub(crate) fn read(node: &Node, contract: &Contract, upserts: bool) -> Result<Self> {
        let fields = node.fields(&[ORIGINS.as_slice(), &FILE_KEYS, &DATABASE_KEYS].concat())?;
        let (kind, place) = fields.one_of(&ORIGINS)?;
        for (owner, keys) in [("files", FILE_KEYS.as_slice()), ("database", &DATABASE_KEYS)] {
            if let Some(key) = fields.any_of(keys).filter(|_| kind != owner) {
                return Err(key.line.problem(format!("`{}` goes with `{owner}`, not with `{kind}`", key.value)));
            }
        }
        let origin = match kind {
            "files" => read_files(place, &fields, upserts)?,
            "database" => Origin::Database(Database::read(place, &fields, upserts)?),
            _ => Origin::Delta(place.scalar()?),
        };
        let words = |node: &Node| {
            node.items().iter().map(|word| Ok(word.text().unwrap_or_else(|_| "null".to_owned()))).collect()
        };
        let reading = Reading {
            limit: None,
            delimiter: fields.read("delimiter", read_delimiter)?,
            decimal: fields.read("decimal", |node| node.choice(&[(".", b'.'), (",", b',')]))?,
            encoding: fields.read("encoding", read_encoding)?,
            skip: fields.read("skip", |node| node.number("a number of lines", |_| true))?,
            sheet: fields.read("sheet", Node::text)?,
            nulls: fields.read("nulls", words)?,
            columns: declared(contract),
        };
        Ok(Self { origin, reading })
    }

    pub(crate) fn of_function(function: Function, contract: &Contract) -> Self {
        Self {
            origin: Origin::Python(function),
            reading: Reading { columns: declared(contract), ..Reading::default() },
        }
    }
}

/// The columns of which the contract says how they are to be read.
fn declared(contract: &Contract) -> Vec<DeclaredColumn> {
    let all = contract.columns.iter().map(|facts| facts.declared.clone());
    all.filter(|column| column.kind.is_some() || column.format.is_some() || !column.aliases.is_empty()).collect()
}

impl Database {
    fn read(url: &Node, fields: &Fields, upserts: bool) -> Result<Self> {
        let (kind, rows) = fields.one_of(&["table", "query"])?;
        match (fields.get("cursor"), fields.get("lookback")) {
            (Some(cursor), _) if !upserts => {
                Err(cursor.line.problem("a `cursor` reads some rows twice, so it needs `key` and `upsert`"))
            }
            (None, Some(lookback)) => Err(lookback.line.problem("`lookback` needs a `cursor`")),
            _ => Ok(Self {
                url: url.scalar()?,
                rows: rows.text()?,
                is_query: kind == "query",
                cursor: fields.read("cursor", Node::text)?.map(|name| Column::name_for(&name)),
                lookback: fields.read("lookback", Node::parsed)?,
            }),
        }
    }
}

fn read_files(place: &Node, fields: &Fields, upserts: bool) -> Result<Origin> {
    let patterns: Vec<Scalar> = place.items().iter().map(Node::scalar).collect::<Result<_>>()?;
    if patterns.is_empty() {
        return Err(place.expected("a path, such as `data/*.csv`"));
    }
    let choices = [("stop", Gone::Stop), ("keep", Gone::Keep), ("drop", Gone::Drop)];
    let gone = match fields.read("gone", |node| Ok((node.choice(&choices)?, node.line)))? {
        Some((Gone::Drop, line)) if upserts => {
            let hint = "remove keys with `upsert: { delete_when: ... }`".to_owned();
            return Err(line
                .problem("an upserted source keeps all that it was ever sent, so `gone: drop` cannot apply")
                .hint(hint));
        }
        Some((gone, _)) => gone,
        None if upserts => Gone::Keep,
        None => Gone::Stop,
    };
    Ok(Origin::Files { patterns, gone })
}

fn read_delimiter(node: &Node) -> Result<u8> {
    match node.text()?.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        [sign] if !b"\"\r\n".contains(sign) => Ok(*sign),
        _ => Err(node.expected("one ASCII character, such as \";\", or `tab`")),
    }
}

fn read_encoding(node: &Node) -> Result<String> {
    let label = node.text()?;
    match encoding_rs::Encoding::for_label_no_replacement(label.as_bytes()) {
        Some(_) => Ok(label),
        None => Err(node.expected("an encoding's label, such as `windows-1252`, `latin1` or `shift_jis`")),
    }
}

fn as_written<S: Serializer>(scalar: &Scalar, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(scalar)
}
