//! Protobuf files, compared message by message and by field number.

use std::collections::{HashSet, VecDeque};
use std::path::Path;

use prost_reflect::{Cardinality, EnumDescriptor, FieldDescriptor, FileDescriptor, Kind as Wire, MessageDescriptor};
use tidegate_core::{Column, Type};
use tidegate_project::Problem;

use super::table::{Field, Kind, Says, Table};
use super::{Breaks, Changes, EVERYBODY, NOBODY, OLD_READERS};

type Pair = (MessageDescriptor, MessageDescriptor);

/// Imports are looked for in the file's own folder.
pub fn read(path: &Path) -> Result<FileDescriptor, Problem> {
    // Only this form of the error has its line.
    let invalid = |error: protox::Error| Problem::new(format!("this is not valid Protobuf: {error:?}"));
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let name = path.file_name().unwrap_or_default();
    let mut compiler = protox::Compiler::new([folder]).map_err(invalid)?;
    compiler.open_file(folder.join(name)).map_err(invalid)?;
    let file = compiler.descriptor_pool().get_file_by_name(&name.to_string_lossy());
    file.ok_or_else(|| Problem::new("the name of a Protobuf file must be plain text"))
}

pub fn compare(old: &FileDescriptor, new: &FileDescriptor, changes: &mut Changes) {
    let named = |file: &FileDescriptor, like: &MessageDescriptor| file.messages().find(|one| one.name() == like.name());
    let mut waiting: VecDeque<Pair> = old.messages().filter_map(|was| Some((was.clone(), named(new, &was)?))).collect();
    let gone: Vec<_> = outermost(old).into_iter().filter(|was| named(new, was).is_none()).collect();
    let come: Vec<_> = outermost(new).into_iter().filter(|now| named(old, now).is_none()).collect();
    if let ([was], [now]) = (&gone[..], &come[..]) {
        changes.table = Some(was.name().to_owned());
        changes.add("", format!("was renamed to `{}`", now.name()), OLD_READERS);
        waiting.push_back((was.clone(), now.clone()));
    } else {
        for was in gone {
            changes.table = Some(was.name().to_owned());
            changes.removed("", was.descriptor_proto().options.as_ref().is_some_and(|options| options.deprecated()));
        }
        for now in come {
            changes.table = Some(now.name().to_owned());
            changes.added("", false);
        }
    }
    let mut seen = HashSet::new();
    while let Some((was, now)) = waiting.pop_front() {
        if seen.insert((was.full_name().to_owned(), now.full_name().to_owned())) {
            changes.table = Some(was.name().to_owned());
            compare_messages(&was, &now, &mut waiting, changes);
        }
    }
}

/// The file's messages as tables, to compare with a file of another format.
pub fn tables(file: &FileDescriptor) -> Vec<Table> {
    let column =
        |field: FieldDescriptor| (Column::name_for(field.name()), Field::new(kind_of(&field), is_deprecated(&field)));
    let table = |message: MessageDescriptor| Table {
        name: message.name().to_owned(),
        one_of_many: true,
        // Most fields read as zero when they are absent, which is neither required nor optional.
        says: Says::Types,
        columns: message.fields().map(column).collect(),
        promises: vec![],
    };
    outermost(file).into_iter().map(table).collect()
}

/// The messages that are not just parts of others.
fn outermost(file: &FileDescriptor) -> Vec<MessageDescriptor> {
    let mut parts = HashSet::new();
    for message in file.messages() {
        let held = message.fields().filter_map(|field| field.kind().as_message().cloned());
        parts.extend(held.filter(|part| *part != message).map(|part| part.full_name().to_owned()));
    }
    let outer: Vec<_> = file.messages().filter(|message| !parts.contains(message.full_name())).collect();
    if outer.is_empty() { file.messages().collect() } else { outer }
}

fn compare_messages(old: &MessageDescriptor, new: &MessageDescriptor, waiting: &mut VecDeque<Pair>, out: &mut Changes) {
    for was in old.fields() {
        let (column, number) = (was.name(), was.number());
        match (new.get_field(number), new.get_field_by_name(column)) {
            (_, Some(moved)) if moved.number() != number => {
                out.add(column, format!("moved from number {number} to {}", moved.number()), EVERYBODY);
            }
            (Some(now), _) => compare_fields(&was, &now, waiting, out),
            (None, _) if is_required(&was) => out.add(column, "was removed, and is required", OLD_READERS),
            (None, _) => out.removed(column, is_deprecated(&was)),
        }
    }
    for now in new.fields().filter(|now| old.get_field_by_name(now.name()).is_none()) {
        let number = now.number();
        let holder = old.get_field(number);
        let moved_away = holder.as_ref().is_some_and(|was| new.get_field_by_name(was.name()).is_some());
        if moved_away || old.reserved_ranges().any(|range| range.contains(&number)) {
            out.add(now.name(), format!("was added with number {number}, which has had another meaning"), EVERYBODY);
        } else if holder.is_none() {
            out.added(now.name(), is_required(&now));
        }
    }
}

fn compare_fields(old: &FieldDescriptor, new: &FieldDescriptor, waiting: &mut VecDeque<Pair>, out: &mut Changes) {
    let column = old.name();
    // The bytes do not change, but JSON and the columns of a table go by name.
    if column != new.name() {
        out.add(column, format!("was renamed to `{}`", new.name()), OLD_READERS);
    }
    out.deprecation(column, is_deprecated(old), is_deprecated(new));
    if is_required(old) != is_required(new) {
        let what = if is_required(new) { "is now required" } else { "is no longer required" };
        out.add(column, what, Breaks { old_readers: is_required(old), new_readers: is_required(new) });
    }
    // Fields that share a `oneof` wipe each other out, so a reader loses values that its writer could set together.
    let excludes = |reader: &FieldDescriptor, writer: &FieldDescriptor| {
        let rivals = reader.containing_oneof().into_iter().flat_map(|group| group.fields().collect::<Vec<_>>());
        let mut written = rivals
            .filter(|rival| rival != reader)
            .filter_map(|rival| writer.parent_message().get_field(rival.number()));
        written
            .any(|rival| writer.containing_oneof().is_none() || rival.containing_oneof() != writer.containing_oneof())
    };
    let breaks = Breaks { old_readers: excludes(old, new), new_readers: excludes(new, old) };
    if breaks != NOBODY {
        out.add(column, "changed the fields that it shares a `oneof` with", breaks);
    }

    let same_shape = (old.is_list(), old.is_map(), old.is_group()) == (new.is_list(), new.is_map(), new.is_group());
    let is_standard = |message: &MessageDescriptor| message.package_name().starts_with("google.");
    match (old.kind(), new.kind()) {
        _ if !same_shape => out.retyped(column, &word(old), &word(new), EVERYBODY),
        // A Timestamp and a Duration have the same fields.
        (Wire::Message(was), Wire::Message(now)) if is_standard(&was) || is_standard(&now) => {
            out.retyped(column, was.full_name(), now.full_name(), EVERYBODY);
        }
        (Wire::Message(was), Wire::Message(now)) => waiting.push_back((was, now)),
        (Wire::Enum(was), Wire::Enum(now)) => compare_enums(column, &was, &now, out),
        (was, now) => {
            let breaks = Breaks { old_readers: !widens(&now, &was), new_readers: !widens(&was, &now) };
            out.retyped(column, &word(old), &word(new), breaks);
        }
    }
}

fn compare_enums(column: &str, old: &EnumDescriptor, new: &EnumDescriptor, out: &mut Changes) {
    for was in old.values() {
        let name = was.name();
        match (new.get_value_by_name(name), new.get_value(was.number())) {
            (Some(now), _) if now.number() == was.number() => {}
            (Some(now), _) => out.add(column, format!("moved value `{name}` to number {}", now.number()), EVERYBODY),
            (None, Some(now)) => out.add(column, format!("renamed value `{name}` to `{}`", now.name()), OLD_READERS),
            (None, None) => {
                out.add(column, format!("lost value `{name}`"), Breaks { old_readers: false, new_readers: true });
            }
        }
    }
    for now in new.values() {
        if old.get_value(now.number()).is_none() && old.get_value_by_name(now.name()).is_none() {
            out.add(column, format!("gained value `{}`", now.name()), NOBODY);
        }
    }
}

/// Whether whatever is written as `narrow` reads as the same value of `wide`.
fn widens(narrow: &Wire, wide: &Wire) -> bool {
    matches!(
        (narrow, wide),
        (Wire::Bool, Wire::Int32 | Wire::Int64 | Wire::Uint32 | Wire::Uint64)
            | (Wire::Enum(_), Wire::Int32 | Wire::Int64)
            | (Wire::Int32 | Wire::Uint32, Wire::Int64)
            | (Wire::Uint32, Wire::Uint64)
            | (Wire::Sint32, Wire::Sint64)
            | (Wire::String | Wire::Message(_), Wire::Bytes)
    )
}

fn word(field: &FieldDescriptor) -> String {
    let shapes = [(field.is_map(), "map of "), (field.is_list(), "repeated "), (field.is_group(), "group ")];
    let shape: String = shapes.iter().filter(|(applies, _)| *applies).map(|(_, word)| *word).collect();
    format!("{shape}{:?}", field.kind())
}

fn kind_of(field: &FieldDescriptor) -> Kind {
    Kind::Plain(match field.kind() {
        _ if field.is_list() => return Kind::Other("array".to_owned()),
        Wire::Message(message) => match (message.full_name(), message.get_field(1)) {
            ("google.protobuf.Timestamp", _) => Type::Timestamp,
            ("google.type.Date", _) => Type::Date,
            (_, Some(value))
                if message.parent_file().name() == "google/protobuf/wrappers.proto"
                    && value.kind().as_message().is_none() =>
            {
                return kind_of(&value);
            }
            _ => return Kind::Other("object".to_owned()),
        },
        Wire::Double | Wire::Float => Type::Float,
        Wire::Bool => Type::Bool,
        Wire::String | Wire::Enum(_) => Type::Text,
        Wire::Bytes => Type::Binary,
        _ => Type::Int,
    })
}

fn is_required(field: &FieldDescriptor) -> bool {
    field.cardinality() == Cardinality::Required
}

fn is_deprecated(field: &FieldDescriptor) -> bool {
    field.field_descriptor_proto().options.as_ref().is_some_and(|options| options.deprecated())
}
