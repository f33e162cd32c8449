//! Avro schemas, compared by Avro's rules of schema resolution.
//!
//! The library judges plain values. Records are walked here, because it stops at the first fault, and does not follow
//! a record that is used by name.

use std::collections::HashSet;

use apache_avro::Schema;
use apache_avro::schema::{NamesRef, RecordField, RecordSchema, ResolvedSchema, SchemaKind};
use apache_avro::schema_compatibility::{Compatibility, SchemaCompatibility};
use tidegate_core::{Column, Type};
use tidegate_project::Problem;

use super::promise::Promise;
use super::table::{Field, Kind, Says, Table};
use super::{Breaks, Changes, path};

struct Walk<'a> {
    old_names: &'a NamesRef<'a>,
    new_names: &'a NamesRef<'a>,
    /// Pairs of records. A record may hold itself, and one that is used twice is reported once.
    seen: HashSet<(String, String)>,
    changes: &'a mut Changes,
}

pub fn read(text: &str) -> Result<Schema, Problem> {
    let schema = Schema::parse_str(text).map_err(invalid)?;
    ResolvedSchema::new(&schema).map_err(invalid)?;
    Ok(schema)
}

pub fn compare(old: &Schema, new: &Schema, changes: &mut Changes) -> Result<(), Problem> {
    let (was, now) = (ResolvedSchema::new(old).map_err(invalid)?, ResolvedSchema::new(new).map_err(invalid)?);
    Walk { old_names: was.get_names(), new_names: now.get_names(), seen: HashSet::new(), changes }.values(old, new, "");
    Ok(())
}

/// The schema as a table, to compare with a file of another format.
pub fn table(schema: &Schema) -> Result<Table, Problem> {
    let Schema::Record(record) = schema else {
        return Err(Problem::new("only an Avro record describes a table"));
    };
    let resolved = ResolvedSchema::new(schema).map_err(invalid)?;
    let name = record.name.name().to_owned();
    let mut table = Table { name, one_of_many: false, says: Says::Required, columns: [].into(), promises: vec![] };
    for field in &record.fields {
        let name = Column::name_for(&field.name);
        let (nulls, values): (Vec<&Schema>, Vec<_>) =
            variants(&field.schema, resolved.get_names()).into_iter().partition(|one| matches!(one, Schema::Null));
        let kind = if let [only] = values[..] { kind_of(only) } else { Kind::Other("union".to_owned()) };
        let mut column = Field::new(kind, is_deprecated(field));
        column.facts.declared.aliases = field.aliases.iter().map(|alias| Column::name_for(alias)).collect();
        table.promises.extend(nulls.is_empty().then(|| Promise::required(&name)));
        table.columns.insert(name, column);
    }
    Ok(table)
}

impl<'a> Walk<'a> {
    fn values(&mut self, old: &'a Schema, new: &'a Schema, column: &str) {
        let (old, new) = (variants(old, self.old_names), variants(new, self.new_names));
        let unread = |readers: &[&Schema], writers: &[&Schema]| {
            writers.iter().any(|writer| !readers.iter().any(|reader| reads(reader, writer)))
        };
        let breaks = Breaks { old_readers: unread(&old, &new), new_readers: unread(&new, &old) };
        let words = |variants: &[&Schema]| variants.iter().map(|one| word(one)).collect::<Vec<_>>().join(" or ");
        self.changes.retyped(column, &words(&old), &words(&new), breaks);
        for (was, now) in old.iter().flat_map(|was| new.iter().map(move |now| (*was, *now))) {
            match (was, now) {
                (Schema::Array(was), Schema::Array(now)) => self.values(&was.items, &now.items, &path(column, "items")),
                (Schema::Map(was), Schema::Map(now)) => self.values(&was.types, &now.types, &path(column, "values")),
                (Schema::Record(old), Schema::Record(new)) if reads(was, now) || reads(now, was) => {
                    self.records(old, new, column);
                }
                _ => {}
            }
        }
    }

    fn records(&mut self, old: &'a RecordSchema, new: &'a RecordSchema, outer: &str) {
        if !self.seen.insert((old.name.fullname(None), new.name.fullname(None))) {
            return;
        }
        let named = |record: &'a RecordSchema, name: &str| record.fields.iter().find(|field| field.name == name);
        let mut kept = HashSet::new();
        for was in &old.fields {
            let column = path(outer, &was.name);
            let renamed = |now: &&RecordField| {
                named(old, &now.name).is_none() && (now.aliases.contains(&was.name) || was.aliases.contains(&now.name))
            };
            let Some(now) = named(new, &was.name).or_else(|| new.fields.iter().find(renamed)) else {
                let old_readers = was.default.is_none();
                let what =
                    if old_readers { "was removed, and has no default" } else { "was removed, and has a default" };
                self.changes.add(&column, what, Breaks { old_readers, new_readers: false });
                continue;
            };
            if now.name != was.name {
                let breaks = Breaks {
                    old_readers: !was.aliases.contains(&now.name),
                    new_readers: !now.aliases.contains(&was.name),
                };
                self.changes.add(&column, format!("was renamed to `{}`", now.name), breaks);
            }
            kept.insert(&now.name);
            self.changes.unit(&column, unit(was), unit(now));
            self.changes.deprecation(&column, is_deprecated(was), is_deprecated(now));
            self.values(&was.schema, &now.schema, &column);
        }
        for now in new.fields.iter().filter(|now| !kept.contains(&now.name)) {
            let new_readers = now.default.is_none();
            let what = if new_readers { "was added, with no default" } else { "was added" };
            self.changes.add(&path(outer, &now.name), what, Breaks { old_readers: false, new_readers });
        }
    }
}

/// The branches of a union, or the one type that is not one, with names replaced by what they name.
fn variants<'a>(schema: &'a Schema, names: &NamesRef<'a>) -> Vec<&'a Schema> {
    let branches = if let Schema::Union(union) = schema { union.variants() } else { std::slice::from_ref(schema) };
    let resolve = |branch: &'a Schema| match branch {
        Schema::Ref { name } => names.get(name).copied().unwrap_or(branch),
        _ => branch,
    };
    branches.iter().map(resolve).collect()
}

/// Whether the reader takes every value of the writer, leaving aside what records, arrays and maps hold.
fn reads(reader: &Schema, writer: &Schema) -> bool {
    let is_logical = |schema: &Schema| {
        matches!(kind_of(schema), Kind::Plain(Type::Date | Type::Timestamp | Type::Decimal(..)))
            || matches!(schema, Schema::TimeMillis | Schema::TimeMicros)
    };
    let name = writer.name().map(|name| name.name());
    let named_alike = reader.name().map(|name| name.name()) == name
        || reader.aliases().into_iter().flatten().any(|alias| Some(alias.name()) == name);
    match (reader, writer) {
        (Schema::Array(_), Schema::Array(_)) | (Schema::Map(_), Schema::Map(_)) => true,
        (Schema::Record(_), Schema::Record(_)) => named_alike,
        (Schema::Enum(reader), Schema::Enum(writer)) => {
            named_alike && (reader.default.is_some() || writer.symbols.iter().all(|one| reader.symbols.contains(one)))
        }
        (Schema::Fixed(reader), Schema::Fixed(writer)) => named_alike && reader.size == writer.size,
        // Milliseconds read as microseconds resolve without complaint, and are wrong a thousandfold.
        _ if is_logical(reader) && is_logical(writer) && SchemaKind::from(reader) != SchemaKind::from(writer) => false,
        _ => matches!(SchemaCompatibility::can_read(writer, reader), Ok(Compatibility::Full)),
    }
}

fn word(schema: &Schema) -> String {
    match schema {
        Schema::Record(record) => format!("record {}", record.name.name()),
        Schema::Enum(choice) => format!("enum {} [{}]", choice.name.name(), choice.symbols.join(", ")),
        Schema::Array(_) => "array".to_owned(),
        Schema::Map(_) => "map".to_owned(),
        other => {
            let written = serde_json::to_value(other).unwrap_or_default();
            let name = written.get("logicalType").or(written.get("type")).unwrap_or(&written);
            let sizes = ["name", "size", "precision", "scale"].iter().filter_map(|key| written.get(key));
            let sizes: Vec<String> = sizes.map(crate::yaml::inline).collect();
            let sizes = if sizes.is_empty() { String::new() } else { format!("({})", sizes.join(",")) };
            format!("{}{sizes}", name.as_str().unwrap_or_default())
        }
    }
}

fn kind_of(schema: &Schema) -> Kind {
    Kind::Plain(match schema {
        Schema::Boolean => Type::Bool,
        Schema::Int | Schema::Long => Type::Int,
        Schema::Float | Schema::Double => Type::Float,
        Schema::Decimal(decimal) => {
            let narrow = |count: usize| u8::try_from(count).unwrap_or(u8::MAX);
            Type::Decimal(narrow(decimal.precision.get()), narrow(decimal.scale))
        }
        Schema::String | Schema::Enum(_) | Schema::Uuid(_) | Schema::TimeMillis | Schema::TimeMicros => Type::Text,
        Schema::Date => Type::Date,
        Schema::TimestampMillis | Schema::TimestampMicros | Schema::TimestampNanos => Type::Timestamp,
        Schema::LocalTimestampMillis | Schema::LocalTimestampMicros | Schema::LocalTimestampNanos => Type::Timestamp,
        Schema::Array(_) => return Kind::Other("array".to_owned()),
        Schema::Record(_) | Schema::Map(_) => return Kind::Other("object".to_owned()),
        _ => Type::Binary,
    })
}

fn unit(field: &RecordField) -> Option<&str> {
    field.custom_attributes.get("unit")?.as_str()
}

fn is_deprecated(field: &RecordField) -> bool {
    field.custom_attributes.get("deprecated").is_some_and(|flag| flag != false && !flag.is_null())
}

fn invalid(error: apache_avro::Error) -> Problem {
    let cause = std::error::Error::source(&error).map(|cause| format!(": {cause}")).unwrap_or_default();
    Problem::new(format!("this is not a valid Avro schema: {error}{cause}"))
}
