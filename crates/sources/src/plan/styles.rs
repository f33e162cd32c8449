//! Settles what `1,234` and `03/04/2026` mean in each column of each input.
//!
//! Invariant: a column's own values in that input speak first. Where the other evidence disagrees, nothing is settled.

use std::collections::HashMap;

use tidegate_core::Type;

use super::{Evidence, Learned, LearnedColumn, Plan};
use crate::settings::Settings;
use crate::value::Style;
use crate::value::seen::{self, Seen, Signs, vote};

impl Plan {
    /// Also starts what will be learned, with each column's date order.
    pub(super) fn settle_styles(
        &mut self,
        settings: &Settings,
        before: &Learned,
        known: &HashMap<&str, &LearnedColumn>,
        evidence: &[Evidence],
    ) {
        let shown = |evidence: &Evidence, is: fn(&Type) -> bool| {
            let columns = evidence.columns.iter().filter(|(name, _)| is(&self.columns[*name].kind));
            columns.fold(0, |signs, (_, seen)| signs | seen.signs)
        };
        let mut marks = before.marks.clone();
        for evidence in evidence.iter().filter(|_| settings.reading.decimal.is_none()) {
            let signs = shown(evidence, Type::is_number);
            for (_, mark) in [(seen::POINT, '.'), (seen::COMMA, ',')].iter().filter(|(sign, _)| signs & sign != 0) {
                let marks = marks.entry(evidence.dialect()).or_default();
                *marks = ".,".chars().filter(|each| each == mark || marks.contains(*each)).collect();
            }
        }
        let columns = self.columns.iter().map(|(name, planned)| {
            let sightings =
                evidence.iter().filter(|_| planned.kind.is_time()).filter_map(|input| input.columns.get(name));
            let (signs, known) = (sightings.fold(0, |signs, seen| signs | seen.signs), known.get(name.as_str()));
            LearnedColumn {
                name: name.clone(),
                kind: None,
                day_first: signs & seen::DAY_FIRST != 0 || known.is_some_and(|column| column.day_first),
                month_first: signs & seen::MONTH_FIRST != 0 || known.is_some_and(|column| column.month_first),
            }
        });
        self.learned = Learned { columns: columns.collect(), nulls: before.nulls.clone(), marks };
        let style_of = |evidence: &Evidence| {
            let (numbers, dates) = (shown(evidence, Type::is_number), shown(evidence, Type::is_time));
            let usual =
                self.learned.marks.get(&evidence.dialect()).filter(|marks| marks.len() == 1).map(|marks| marks == ".");
            let style = |(name, seen): (&String, &Seen)| {
                let history = &self.learned.columns[self.columns.get_index_of(name)?];
                let history = if history.day_first { seen::DAY_FIRST } else { 0 }
                    | if history.month_first { seen::MONTH_FIRST } else { 0 };
                let order = |signs| vote(signs, seen::DAY_FIRST, seen::MONTH_FIRST);
                let around = vote(numbers, seen::POINT, seen::COMMA).or(usual);
                let mark = settings.reading.decimal.or_else(|| decimal_mark(seen.signs, around, evidence.delimiter));
                Some((
                    name.clone(),
                    Style { mark, day_first: order(seen.signs).or(order(seen.signs | dates | history)) },
                ))
            };
            evidence.columns.iter().filter_map(style).collect()
        };
        self.styles = evidence.iter().map(style_of).collect();
    }
}

/// `around` is whether other columns, or other files like this one, use a point.
fn decimal_mark(own: Signs, around: Option<bool>, delimiter: Option<u8>) -> Option<u8> {
    let point = match (own & (seen::POINT | seen::COMMA), delimiter) {
        // Between commas, `"1,2"` in another column is as likely a list as a number.
        (0, Some(b',')) => (around != Some(false)).then_some(true),
        (0, Some(b';')) => around,
        (0, _) => around.or((own & seen::UNSURE_COMMA == 0).then_some(true)),
        _ => vote(own, seen::POINT, seen::COMMA),
    };
    point.map(|point| if point { b'.' } else { b',' })
}
