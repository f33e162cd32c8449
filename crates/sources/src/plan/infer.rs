//! The narrowest type that holds every value that was seen, unchanged.

use tidegate_core::Type;

use super::{Sightings, all};
use crate::value::nested::Shape;
use crate::value::seen;

/// None if there were no values. `floating` says that some number was written as a float.
pub fn infer(sightings: &Sightings, floating: bool) -> Option<Type> {
    let signs = all(sightings);
    let mixed = sightings.iter().any(|(_, seen)| seen.signs & seen::POINT != 0 && seen.signs & seen::COMMA != 0);
    let cells = match signs & seen::VALUE {
        0 => None,
        seen::NUMBER if mixed || signs & (seen::CODE | if floating { seen::PRECISE } else { seen::HUGE }) != 0 => {
            Some(Type::Text)
        }
        seen::NUMBER => Some(if floating { Type::Float } else { Type::Int }),
        seen::BOOL => Some(Type::Bool),
        seen::DATE => Some(Type::Date),
        times if times & !seen::DATE == seen::TIME => Some(Type::Timestamp),
        _ => Some(Type::Text),
    };
    let mut shape = Shape::Unknown;
    sightings.iter().for_each(|(_, seen)| shape.merge(seen.shape.clone()));
    let stated = sightings.iter().filter_map(|(_, seen)| seen.stated.clone());
    let text = shape.kind().map(|nested| if cells.is_some() { Type::Text } else { nested }).or(cells);
    stated.chain(text).reduce(common)
}

/// The type for a column to which inputs give two. Where none holds both, the second's values will not fit.
fn common(first: Type, second: Type) -> Type {
    match (first, second) {
        (first, second) if first == second => first,
        (Type::Decimal(p, s), Type::Decimal(q, t)) => Type::Decimal(((p - s).max(q - t) + s.max(t)).min(38), s.max(t)),
        (Type::Decimal(_, scale), Type::Int) | (Type::Int, Type::Decimal(_, scale)) => Type::Decimal(38, scale),
        (first, second) if first.is_number() && second.is_number() => Type::Float,
        (first, second) if first.is_time() && second.is_time() => Type::Timestamp,
        (Type::List(first), Type::List(second)) => Type::List(Box::new(common(*first, *second))),
        (Type::Struct(mut columns), Type::Struct(more)) => {
            for other in more {
                match columns.iter_mut().find(|column| column.name == other.name) {
                    Some(column) => column.kind = common(column.kind.clone(), other.kind),
                    None => columns.push(other),
                }
            }
            Type::Struct(columns)
        }
        (first, _) if first.arrow().is_nested() || first == Type::Binary => first,
        _ => Type::Text,
    }
}
