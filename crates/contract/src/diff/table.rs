//! Compares tables whose columns are known by name: assets, ODCS, and any two files of different formats.

use std::collections::HashMap;

use indexmap::IndexMap;
use tidegate_core::words::quoted;
use tidegate_core::{Column, Type};
use tidegate_project::{Asset, ColumnFacts, Problem};

use super::promise::{self, Promise};
use super::{Breaks, Changes, EVERYBODY, NOBODY, OLD_READERS, path};
use crate::odcs::{Document, Element, translate};

pub struct Table {
    pub name: String,
    /// Whether its file may describe other tables too.
    pub one_of_many: bool,
    pub says: Says,
    pub columns: IndexMap<String, Field>,
    pub promises: Vec<Promise>,
}

/// How much a format is able to say. Two files are compared on what both could have said.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Says {
    Types,
    Required,
    Everything,
}

#[derive(Default)]
pub struct Field {
    pub kind: Kind,
    pub facts: ColumnFacts,
    /// ODCS's `physicalName`.
    pub stored_as: Option<String>,
    pub inside: Option<Table>,
}

#[derive(Default, PartialEq)]
pub enum Kind {
    #[default]
    Undeclared,
    Plain(Type),
    /// One that an asset cannot declare, such as `array` or `object`.
    Other(String),
}

impl Table {
    pub fn of_asset(asset: &Asset) -> Self {
        let field = |facts: &ColumnFacts| {
            let kind = facts.declared.kind.clone().map_or(Kind::Undeclared, Kind::Plain);
            (facts.declared.name.clone(), Field { kind, facts: facts.clone(), ..Field::default() })
        };
        let mut columns: IndexMap<_, _> = asset.contract.columns.iter().map(field).collect();
        for column in &asset.contract.key {
            columns.entry(column.clone()).or_default();
        }
        let promises = asset.contract.checks.iter().flat_map(Promise::of).collect();
        Self { name: asset.name.clone(), one_of_many: false, says: Says::Everything, columns, promises }
    }

    pub fn of_odcs(document: &Document, element: &Element) -> Result<Self, Problem> {
        let sheet = translate(document, element)?;
        let mut table = Self { name: element.name.clone(), one_of_many: true, ..Self::of_asset(&sheet.asset()?) };
        let rules = sheet.unenforced.iter().filter(|rule| !rule.rule.starts_with("{ logicalType:"));
        table.promises.extend(rules.map(Promise::unenforced));
        for property in &element.properties {
            let field = table.columns.entry(Column::name_for(&property.name)).or_default();
            field.stored_as = Some(Column::name_for(property.physical_name.as_ref().unwrap_or(&property.name)));
            if let Some(kind) = property.logical_type.as_ref().filter(|_| field.kind == Kind::Undeclared) {
                field.kind = Kind::Other(kind.clone());
            }
            let inside = property.inside();
            if matches!(field.kind, Kind::Other(_)) || !inside.properties.is_empty() {
                field.inside = Some(Self::of_odcs(&Document::default(), &inside)?);
            }
        }
        Ok(table)
    }

    fn is_called(&self, other: &Self) -> bool {
        let squeezed = |name| Column::name_for(name).replace('_', "");
        squeezed(&self.name) == squeezed(&other.name)
    }
}

impl Field {
    pub fn new(kind: Kind, deprecated: bool) -> Self {
        Self { kind, facts: ColumnFacts { deprecated, ..ColumnFacts::default() }, ..Self::default() }
    }
}

impl Kind {
    /// Whether every value of `other` is a value of this.
    fn holds(&self, other: &Self) -> bool {
        let (Self::Plain(wide), Self::Plain(narrow)) = (self, other) else {
            return self == other || *self == Self::Undeclared;
        };
        match (wide, narrow) {
            (Type::Float, Type::Int) => true,
            (Type::Decimal(digits, places), Type::Int) => digits.saturating_sub(*places) >= 19,
            (Type::Decimal(digits, places), Type::Decimal(fewer_digits, fewer_places)) => {
                places >= fewer_places && digits.saturating_sub(*places) >= fewer_digits.saturating_sub(*fewer_places)
            }
            _ => wide == narrow,
        }
    }

    fn word(&self) -> String {
        match self {
            Self::Undeclared => "undeclared".to_owned(),
            Self::Plain(kind) => kind.to_string(),
            Self::Other(word) => word.clone(),
        }
    }
}

pub fn compare_all(old: &[Table], new: &[Table], changes: &mut Changes) -> Result<(), Problem> {
    // A file that can describe only one table says nothing of the others, and is named by chance.
    let lone = old.iter().chain(new).find(|table| !table.one_of_many);
    if let Some(lone) = lone {
        let (old, new) = (counterpart(old, lone)?, counterpart(new, lone)?);
        changes.table = [old, new].iter().find(|table| table.one_of_many).map(|table| table.name.clone());
        compare(old, new, "", changes);
        return Ok(());
    }
    for was in old {
        changes.table = Some(was.name.clone());
        let same = new.iter().find(|now| now.name == was.name).or_else(|| new.iter().find(|now| now.is_called(was)));
        match (same, old, new) {
            (Some(now), ..) => compare(was, now, "", changes),
            (None, [_], [now]) => {
                let breaks = if was.says == now.says { OLD_READERS } else { NOBODY };
                changes.add("", format!("was renamed to `{}`", now.name), breaks);
                compare(was, now, "", changes);
                return Ok(());
            }
            (None, ..) => changes.removed("", false),
        }
    }
    for now in new.iter().filter(|now| !old.iter().any(|was| was.is_called(now))) {
        changes.table = Some(now.name.clone());
        changes.added("", false);
    }
    Ok(())
}

fn counterpart<'a>(tables: &'a [Table], lone: &Table) -> Result<&'a Table, Problem> {
    tables.iter().find(|table| tables.len() == 1 || table.is_called(lone)).ok_or_else(|| {
        let names = quoted(tables.iter().map(|table| &table.name));
        let hint = (!tables.is_empty()).then(|| format!("the tables are {names}; an asset is named by its file"));
        Problem::new(format!("the other file has no table `{}` to compare with", lone.name)).hint(hint)
    })
}

fn compare(old: &Table, new: &Table, outer: &str, changes: &mut Changes) {
    let says = old.says.min(new.says);
    let mut kept: HashMap<&str, &str> = HashMap::new();
    for (name, was) in &old.columns {
        let column = path(outer, name);
        let renamed = |(new_name, now): &(&String, &Field)| {
            !old.columns.contains_key(*new_name)
                && (now.facts.declared.aliases.contains(name) || was.facts.declared.aliases.contains(new_name))
        };
        match new.columns.get_key_value(name).or_else(|| new.columns.iter().find(renamed)) {
            Some((new_name, now)) => {
                if new_name != name {
                    let new_readers = !now.facts.declared.aliases.contains(name);
                    let breaks = Breaks { old_readers: !was.facts.deprecated, new_readers };
                    changes.add(&column, format!("was renamed to `{new_name}`"), breaks);
                } else if let Some((was, now)) = was.stored_as.as_ref().zip(now.stored_as.as_ref())
                    && was != now
                {
                    changes.add(&column, format!("is stored as `{now}`, and no longer as `{was}`"), EVERYBODY);
                }
                kept.insert(name, new_name);
                compare_field(was, now, &column, says, changes);
            }
            None => changes.removed(&column, was.facts.deprecated),
        }
    }
    let old_names: HashMap<&str, &str> = kept.iter().map(|(was, now)| (*now, *was)).collect();
    for name in new.columns.keys().filter(|name| !old_names.contains_key(name.as_str())) {
        changes.added(&path(outer, name), new.promises.iter().any(|promise| promise.requires(name)));
    }

    // A column that came or went is one change, whatever rules came or went with it.
    let lasting = |table: &Table, names: &HashMap<&str, &str>, rename: bool| -> Vec<Promise> {
        let lasts = |column: &str| names.contains_key(column) || !table.columns.contains_key(column);
        let promises = table.promises.iter().filter(|promise| promise.can_be_said(says) && promise.outlasts(lasts));
        promises.map(|promise| if rename { promise.renamed(names) } else { promise.clone() }).collect()
    };
    let deprecated = |column: &str| old.columns.get(column).is_some_and(|field| field.facts.deprecated);
    promise::compare(&lasting(old, &kept, false), &lasting(new, &old_names, true), deprecated, outer, changes);
}

fn compare_field(old: &Field, new: &Field, column: &str, says: Says, changes: &mut Changes) {
    // An asset has no words for nested or binary types, so its silence about one is not a change.
    let silent = |field: &Field| field.kind == Kind::Undeclared && field.stored_as.is_none();
    let exotic = |field: &Field| matches!(field.kind, Kind::Other(_) | Kind::Plain(Type::Binary));
    let unsayable = (silent(old) && exotic(new)) || (exotic(old) && silent(new));
    if !unsayable {
        let breaks = Breaks { old_readers: !old.kind.holds(&new.kind), new_readers: !new.kind.holds(&old.kind) };
        changes.retyped(column, &old.kind.word(), &new.kind.word(), breaks);
    }
    changes.deprecation(column, old.facts.deprecated, new.facts.deprecated);
    if says == Says::Everything {
        changes.unit(column, old.facts.unit.as_deref(), new.facts.unit.as_deref());
        if old.facts.pii != new.facts.pii {
            changes.add(column, if new.facts.pii { "is now `pii`" } else { "is no longer `pii`" }, NOBODY);
        }
    }
    if let Some((old, new)) = old.inside.as_ref().zip(new.inside.as_ref()) {
        compare(old, new, column, changes);
    }
}
