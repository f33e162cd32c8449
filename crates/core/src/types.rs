//! The types that a table can hold, and the one Arrow layout of each.
//!
//! Invariant: a batch that leaves a reader or a step has exactly the layouts of [`Type::arrow`].

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef, TimeUnit};
use serde::{Deserialize, Serialize};

use crate::words::suggest;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Type {
    Int,
    Float,
    Decimal(u8, u8),
    Text,
    Bool,
    Date,
    /// An instant, in microseconds.
    Timestamp,
    Binary,
    List(Box<Type>),
    Struct(Vec<Column>),
    Map(Box<Type>, Box<Type>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: Type,
}

#[derive(Debug, thiserror::Error)]
#[error("column `{column}` is {found}, which a table cannot hold; convert it to a number or to text")]
pub struct UnsupportedType {
    pub column: String,
    pub found: DataType,
}

impl Type {
    /// The type that holds this Arrow type's values, if there is one.
    pub fn of(arrow: &DataType) -> Option<Self> {
        use DataType as A;
        Some(match arrow {
            _ if arrow.is_integer() => Self::Int,
            _ if arrow.is_floating() => Self::Float,
            A::Decimal32(p, s) | A::Decimal64(p, s) | A::Decimal128(p, s) | A::Decimal256(p, s) => {
                let scale = u8::try_from(*s).ok().filter(|scale| *scale <= 38)?;
                Self::Decimal((*p).clamp(scale, 38), scale)
            }
            A::Null | A::Utf8 | A::LargeUtf8 | A::Utf8View | A::Time32(_) | A::Time64(_) => Self::Text,
            A::Boolean => Self::Bool,
            A::Date32 | A::Date64 => Self::Date,
            A::Timestamp(..) => Self::Timestamp,
            A::Binary | A::LargeBinary | A::BinaryView | A::FixedSizeBinary(_) => Self::Binary,
            A::Dictionary(_, values) => Self::of(values)?,
            A::RunEndEncoded(_, values) => Self::of(values.data_type())?,
            A::List(item) | A::LargeList(item) | A::FixedSizeList(item, _) | A::ListView(item) => {
                Self::List(Box::new(Self::of(item.data_type())?))
            }
            A::Struct(fields) if !fields.is_empty() => Self::Struct(columns_of(fields).ok()?),
            A::Map(entries, _) => match Self::of(entries.data_type())? {
                Self::Struct(pair) => Self::Map(pair.first()?.kind.clone().into(), pair.get(1)?.kind.clone().into()),
                _ => return None,
            },
            _ => return None,
        })
    }

    pub fn arrow(&self) -> DataType {
        match self {
            Self::Int => DataType::Int64,
            Self::Float => DataType::Float64,
            Self::Decimal(precision, scale) => DataType::Decimal128(*precision, scale.cast_signed()),
            Self::Text => DataType::Utf8,
            Self::Bool => DataType::Boolean,
            Self::Date => DataType::Date32,
            Self::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
            Self::Binary => DataType::Binary,
            Self::List(item) => DataType::List(Arc::new(Field::new("element", item.arrow(), true))),
            Self::Struct(columns) => DataType::Struct(columns.iter().map(Column::field).collect()),
            Self::Map(key, value) => {
                let pair = vec![Field::new("key", key.arrow(), false), Field::new("value", value.arrow(), true)];
                DataType::Map(Arc::new(Field::new_struct("key_value", pair, false)), false)
            }
        }
    }

    pub fn is_number(&self) -> bool {
        matches!(self, Self::Int | Self::Float | Self::Decimal(..))
    }

    pub fn is_time(&self) -> bool {
        matches!(self, Self::Date | Self::Timestamp)
    }
}

impl Column {
    pub fn new(name: impl Into<String>, kind: Type) -> Self {
        Self { name: name.into(), kind }
    }

    pub fn field(&self) -> Field {
        Field::new(&self.name, self.kind.arrow(), true)
    }

    /// The name that a heading in a file is known by: trimmed, lower-cased, with `_` for each inner run of
    /// spaces or punctuation. Underscores at either end are kept, so `_id` and `id` stay apart.
    pub fn name_for(heading: &str) -> String {
        let is_gap = |letter: char| letter.is_whitespace() || letter.is_control() || is_punctuation(letter);
        let lower = heading.to_lowercase();
        let words: Vec<&str> = lower.split(is_gap).filter(|word| !word.is_empty()).collect();
        let joined = words.iter().enumerate().map(|(index, word)| {
            let word = if index > 0 { word.trim_start_matches('_') } else { word };
            if index + 1 < words.len() { word.trim_end_matches('_') } else { word }
        });
        joined.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("_")
    }
}

/// Combining marks are not alphanumeric but belong to their word, so punctuation is named and not inferred.
fn is_punctuation(letter: char) -> bool {
    (letter.is_ascii_punctuation() && letter != '_')
        || matches!(letter, '\u{a1}'..='\u{a9}' | '«' | '°' | '·' | '»' | '¿' | '\u{feff}')
        || matches!(letter, '\u{2010}'..='\u{205e}' | '\u{20a0}'..='\u{20cf}' | '\u{3001}'..='\u{3003}')
}

pub fn schema_of(columns: &[Column]) -> SchemaRef {
    Arc::new(Schema::new(columns.iter().map(Column::field).collect::<Fields>()))
}

pub fn columns_of(fields: &Fields) -> Result<Vec<Column>, UnsupportedType> {
    let column = |field: &Arc<Field>| match Type::of(field.data_type()) {
        Some(kind) => Ok(Column::new(field.name(), kind)),
        None => Err(UnsupportedType { column: field.name().clone(), found: field.data_type().clone() }),
    };
    fields.iter().map(column).collect()
}

/// These spellings are part of the fingerprint.
impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Int => f.write_str("int"),
            Self::Float => f.write_str("float"),
            Self::Decimal(precision, scale) => write!(f, "decimal({precision},{scale})"),
            Self::Text => f.write_str("text"),
            Self::Bool => f.write_str("bool"),
            Self::Date => f.write_str("date"),
            Self::Timestamp => f.write_str("timestamp"),
            Self::Binary => f.write_str("binary"),
            Self::List(item) => write!(f, "list<{item}>"),
            Self::Struct(columns) => {
                let fields: Vec<_> = columns.iter().map(|column| format!("{}:{}", column.name, column.kind)).collect();
                write!(f, "struct<{}>", fields.join(","))
            }
            Self::Map(key, value) => write!(f, "map<{key},{value}>"),
        }
    }
}

/// The types that a user can declare.
impl FromStr for Type {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.to_lowercase().replace(' ', "");
        if let Some(digits) = name.strip_prefix("decimal(").and_then(|rest| rest.strip_suffix(')')) {
            return match digits.split_once(',').map(|(precision, scale)| (precision.parse(), scale.parse())) {
                Some((Ok(precision @ 1..=38), Ok(scale))) if scale <= precision => Ok(Self::Decimal(precision, scale)),
                _ => Err(format!("`{text}` needs 1 to 38 digits and then its decimal places, as in `decimal(12,2)`")),
            };
        }
        let plain = [Self::Int, Self::Float, Self::Text, Self::Bool, Self::Date, Self::Timestamp];
        plain.into_iter().find(|kind| kind.to_string() == name).ok_or_else(|| {
            let names = ["int", "float", "decimal(p,s)", "text", "bool", "date", "timestamp"];
            format!("`{text}` is not a type; {}", suggest(&name, names).unwrap_or_default())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn headings_become_names() {
        let cases = [(" Order ID ", "order_id"), ("Amount (INR)", "amount_inr"), ("_id", "_id"), ("a - _b", "a_b")];
        for (heading, name) in cases {
            assert_eq!(Column::name_for(heading), name);
        }
        assert_eq!(Column::name_for("मूल्य"), "मूल्य");
    }

    #[test]
    fn declared_types_are_checked() {
        assert_eq!("Decimal(12, 2)".parse(), Ok(Type::Decimal(12, 2)));
        assert!("decimal(2,3)".parse::<Type>().is_err());
        assert!("flaot".parse::<Type>().unwrap_err().contains("`float`"));
    }
}
