//! JSON lists and objects as Arrow lists and structs.
//!
//! Invariant: values inside them keep their JSON types. Where those differ from row to row, they become JSON text.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, Float64Array, Int64Array, ListArray, StringArray, StructArray, new_null_array,
};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::DataType;
use indexmap::IndexMap;
use serde_json::Value as Json;
use tidegate_core::{Column, Type};

use crate::limits;

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Shape {
    #[default]
    Unknown,
    Bool,
    Number {
        floating: bool,
        precise: bool,
    },
    Text,
    List(Box<Shape>),
    Object(IndexMap<String, Shape>),
}

impl Shape {
    /// None if the value goes more than `depth` levels down.
    pub fn of(value: &Json, depth: usize) -> Option<Self> {
        Some(match value {
            Json::Null => Self::Unknown,
            Json::Bool(_) => Self::Bool,
            Json::Number(number) if number.is_i64() || number.is_f64() => {
                Self::Number { floating: number.is_f64(), precise: float(value).is_none() }
            }
            Json::Number(_) | Json::String(_) => Self::Text,
            Json::Array(items) => {
                let (mut all, depth) = (Self::Unknown, depth.checked_sub(1)?);
                for item in items {
                    all.merge(Self::of(item, depth)?);
                }
                Self::List(Box::new(all))
            }
            Json::Object(fields) if fields.len() > limits::KEYS => Self::Text,
            Json::Object(fields) => {
                let depth = depth.checked_sub(1)?;
                let shapes = fields.iter().map(|(key, value)| Some((key.clone(), Self::of(value, depth)?)));
                Self::Object(shapes.collect::<Option<_>>()?)
            }
        })
    }

    pub fn merge(&mut self, later: Self) {
        match (&mut *self, later) {
            (_, Self::Unknown) | (Self::Bool, Self::Bool) => {}
            (Self::Unknown, later) => *self = later,
            (Self::Number { floating, precise }, Self::Number { floating: also_floating, precise: also_precise }) => {
                *floating |= also_floating;
                *precise |= also_precise;
            }
            (Self::List(item), Self::List(later)) => item.merge(*later),
            (Self::Object(fields), Self::Object(later)) => {
                later.into_iter().for_each(|(key, shape)| fields.entry(key).or_default().merge(shape));
                if fields.len() > limits::KEYS {
                    *self = Self::Text;
                }
            }
            _ => *self = Self::Text,
        }
    }

    pub fn kind(&self) -> Option<Type> {
        let inner = |shape: &Self| shape.kind().unwrap_or(Type::Text);
        Some(match self {
            Self::Unknown => return None,
            Self::Bool => Type::Bool,
            Self::Number { floating: false, .. } => Type::Int,
            Self::Number { precise: false, .. } => Type::Float,
            Self::List(item) => Type::List(Box::new(inner(item))),
            Self::Object(fields) if !fields.is_empty() => {
                Type::Struct(fields.iter().map(|(key, shape)| Column::new(key, inner(shape))).collect())
            }
            _ => Type::Text,
        })
    }
}

fn int(value: &Json) -> Option<i64> {
    let whole = || value.as_f64().filter(|float| float.fract() == 0.0 && float.abs() < 9e15).map(|float| float as i64);
    value.as_i64().or_else(whole)
}

fn float(value: &Json) -> Option<f64> {
    let whole = value.as_number()?.as_i128();
    value.as_f64().filter(|float| whole.is_none_or(|whole| whole == *float as i128))
}

pub fn fits(value: &Json, kind: &Type) -> bool {
    match (value, kind) {
        (Json::Null, _) | (_, Type::Text) | (Json::Bool(_), Type::Bool) => true,
        (_, Type::Int) => int(value).is_some(),
        (_, Type::Float) => float(value).is_some(),
        (Json::Array(items), Type::List(item)) => items.iter().all(|value| fits(value, item)),
        (Json::Object(fields), Type::Struct(columns)) => fields.iter().all(|(key, value)| {
            columns
                .iter()
                .find(|column| column.name == *key)
                .map_or(value.is_null(), |column| fits(value, &column.kind))
        }),
        _ => false,
    }
}

/// Every value must [fit](fits).
pub fn array(values: &[&Json], kind: &Type) -> ArrayRef {
    let each = values.iter().copied();
    let present = || Some(values.iter().map(|value| !value.is_null()).collect());
    match (kind, kind.arrow()) {
        (Type::Bool, _) => Arc::new(each.map(Json::as_bool).collect::<BooleanArray>()),
        (Type::Int, _) => Arc::new(each.map(int).collect::<Int64Array>()),
        (Type::Float, _) => Arc::new(each.map(float).collect::<Float64Array>()),
        (Type::Text, _) => {
            let text = |value: &Json| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            Arc::new(each.map(|value| (!value.is_null()).then(|| text(value))).collect::<StringArray>())
        }
        (Type::List(item), DataType::List(field)) => {
            let offsets = OffsetBuffer::from_lengths(values.iter().map(|value| value.as_array().map_or(0, Vec::len)));
            let items: Vec<&Json> = each.filter_map(Json::as_array).flatten().collect();
            Arc::new(ListArray::new(field, offsets, array(&items, item), present()))
        }
        (Type::Struct(columns), DataType::Struct(fields)) => {
            let child = |column: &Column| {
                array(&values.iter().map(|value| &value[&column.name]).collect::<Vec<_>>(), &column.kind)
            };
            Arc::new(StructArray::new(fields, columns.iter().map(child).collect(), present()))
        }
        (_, other) => new_null_array(&other, values.len()),
    }
}
