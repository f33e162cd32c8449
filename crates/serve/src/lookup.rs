//! `/get-online-features`, as Feast's feature server has it.
//!
//! The reply has a column for each entity column of the request, and then one for each feature, in the order asked.

use std::borrow::Cow;
use std::io::Write;
use std::sync::Arc;

use arrow::json::writer::{EncoderOptions, make_encoder};
use arrow::util::display::array_value_to_string;
use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use tidegate_core::words::{excerpt, number};
use tidegate_core::{Column, Instant, Type};
use tidegate_run::online::{Answer, Ask, Cell, Group, Status};

use crate::edition::Edition;
use crate::failure::{Failure, Result};
use crate::request::{bytes, instant, parse, within_limit};
use crate::service::{Service, blocking};

/// A body of this size has too few keys to keep other connections waiting.
const SMALL_BODY: usize = 2048;

/// Keys times features, or times entity columns, which the reply repeats.
const MOST_VALUES: usize = 1_000_000;

/// Feast's time for a value that has none.
const NEVER: &[u8] = b"\"1970-01-01T00:00:00Z\"";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Request<'a> {
    entities: Map<String, Value>,
    #[serde(default, borrow)]
    features: Vec<Name<'a>>,
    #[serde(default)]
    full_feature_names: bool,
    at: Option<String>,
    feature_service: Option<String>,
    /// Feast's client always sends it, and is known by it.
    include_feature_view_version_metadata: Option<bool>,
}

#[derive(Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

/// The features that are asked of one group, and then their answers, entity by entity.
struct Asked<'a> {
    group: &'a Group,
    values: Vec<usize>,
    answers: Vec<Answer>,
}

pub(crate) async fn handle(State(service): State<Arc<Service>>, body: Body) -> Result<Response> {
    let body = &bytes(body).await?;
    let answer = |edition: Arc<Edition>| async move {
        if body.len() <= SMALL_BODY && !edition.features.is_remote() {
            return look_up(&edition, body);
        }
        let body = body.clone();
        blocking(None, move || look_up(&edition, &body)).await
    };
    Ok(tidegate_http::json(StatusCode::OK, service.answer(answer).await?))
}

fn look_up(edition: &Edition, body: &[u8]) -> Result<Vec<u8>> {
    let request: Request = parse(body)?;
    let rows = request.rows()?;
    let at = instant(request.at.as_deref(), edition.project.zone)?;
    let (mut asked, features) = request.resolve(edition)?;
    for Asked { group, values, answers } in &mut asked {
        let column = |column: &Column| {
            let lacks =
                || Failure::invalid(format!("`entities` lacks `{}`, which `{}` goes by", column.name, group.name));
            request.entities.get(&column.name).ok_or_else(lacks)
        };
        let columns = group.entity.iter().map(column).collect::<Result<Vec<_>>>()?;
        let ask =
            |row: usize| Ok(Ask { at, ..Ask::of(group.entity_of_json(columns.iter().map(|column| &column[row]))?) });
        *answers = group.look_up(values, &(0..rows).map(ask).collect::<Result<Vec<_>>>()?)?;
    }

    let mut out = Vec::with_capacity(256 + 96 * (rows + 1) * (features.len() + request.entities.len()));
    out.extend(br#"{"results":["#);
    for values in request.entities.values() {
        out.extend(br#"{"values":"#);
        put(&mut out, values);
        list(&mut out, br#","statuses":"#, 0..rows, |out, _| out.extend(br#""PRESENT""#));
        list(&mut out, br#","event_timestamps":"#, 0..rows, |out, _| out.extend(NEVER));
        out.extend(b"},");
    }
    let mut last_time = (None, Vec::from(NEVER));
    for (Asked { group, values, answers }, place) in features.iter().map(|(group, place)| (&asked[*group], *place)) {
        let kind = &group.values[values[place]].kind;
        let answers = || answers.iter().skip(place).step_by(values.len());
        list(&mut out, br#"{"values":"#, answers(), |out, answer| cell(out, &answer.value, kind));
        list(&mut out, br#","statuses":"#, answers(), |out, answer| out.extend(status(answer.status)));
        list(&mut out, br#","event_timestamps":"#, answers(), |out, answer| time(out, answer.time, &mut last_time));
        out.extend(b"},");
    }
    out.pop();
    out.extend(br#"],"metadata":{"#);
    let names = features.iter().map(|(group, place)| request.name(&asked[*group], *place));
    let names = request.entities.keys().map(Cow::from).chain(names);
    list(&mut out, br#""feature_names":"#, names, |out, name| put(out, &name));
    if request.include_feature_view_version_metadata == Some(true) {
        list(&mut out, br#","feature_view_metadata":"#, &asked, |out, Asked { group, .. }| {
            put(out, &json!({"name": group.name, "version": edition.store.head(&group.name).version}));
        });
    }
    out.extend(b"}}");
    Ok(out)
}

impl Request<'_> {
    fn rows(&self) -> Result<usize> {
        let mut lengths = self.entities.values().map(|values| values.as_array().map(Vec::len));
        let rows = lengths.next().flatten().filter(|rows| lengths.all(|length| length == Some(*rows)));
        let rows =
            rows.ok_or_else(|| Failure::invalid("`entities` must have a list for each column, all of one length"))?;
        within_limit(rows)?;
        if rows.saturating_mul(self.features.len().max(self.entities.len())) > MOST_VALUES {
            let message = format!("the request asks for more than the limit of {} values", number(MOST_VALUES as u64));
            return Err(Failure::new(StatusCode::PAYLOAD_TOO_LARGE, message));
        }
        Ok(rows)
    }

    /// The groups that are asked, and for each feature its group's place among them and its own in that group's.
    #[expect(clippy::type_complexity)]
    fn resolve<'e>(&self, edition: &'e Edition) -> Result<(Vec<Asked<'e>>, Vec<(usize, usize)>)> {
        let feast = |class| self.include_feature_view_version_metadata.map(|_| class);
        if self.feature_service.is_some() {
            let message = "there are no feature services; list the `features`, each as GROUP:VALUE";
            return Err(Failure::new(StatusCode::NOT_FOUND, message).raising(feast("FeatureServiceNotFoundException")));
        } else if self.features.is_empty() {
            return Err(Failure::invalid("`features` must name at least one, as GROUP:VALUE"));
        }
        let (mut asked, mut features) =
            (Vec::<Asked>::new(), Vec::<(usize, usize)>::with_capacity(self.features.len()));
        for Name(feature) in &self.features {
            let malformed = || Failure::invalid(format!("`{}` is not a feature; write GROUP:VALUE", excerpt(feature)));
            let (name, value) = feature.split_once(':').ok_or_else(malformed)?;
            let place = match asked.iter().position(|asked| asked.group.name == name) {
                Some(place) => place,
                None => {
                    let group = edition.features.group(name);
                    let group =
                        group.map_err(|why| Failure::from(why).raising(feast("FeatureViewNotFoundException")))?;
                    asked.push(Asked { group, values: Vec::new(), answers: Vec::new() });
                    asked.len() - 1
                }
            };
            let group = asked[place].group;
            asked[place].values.push(group.value(value)?);
            let is_namesake = |(other, its): &(usize, usize)| {
                let Asked { group: other, values, .. } = &asked[*other];
                other.values[values[*its]].name == value && (!self.full_feature_names || other.name == group.name)
            };
            if features.iter().any(is_namesake) {
                let message = format!("`{value}` would be in the reply twice; `full_feature_names` tells groups apart");
                return Err(Failure::invalid(message).raising(feast("FeatureNameCollisionError")));
            }
            features.push((place, asked[place].values.len() - 1));
        }
        Ok((asked, features))
    }

    fn name<'e>(&self, Asked { group, values, .. }: &Asked<'e>, place: usize) -> Cow<'e, str> {
        let name = &group.values[values[place]].name;
        if self.full_feature_names { format!("{}__{name}", group.name).into() } else { name.into() }
    }
}

fn put(out: &mut Vec<u8>, value: &(impl Serialize + ?Sized)) {
    serde_json::to_writer(out, value).expect("these values have text keys");
}

fn list<T>(out: &mut Vec<u8>, label: &[u8], items: impl IntoIterator<Item = T>, mut each: impl FnMut(&mut Vec<u8>, T)) {
    out.extend_from_slice(label);
    out.push(b'[');
    for (place, item) in items.into_iter().enumerate() {
        out.extend((place > 0).then_some(b','));
        each(out, item);
    }
    out.push(b']');
}

/// A time is dear to spell, and neighbours mostly have the same one.
fn time(out: &mut Vec<u8>, time: Option<Instant>, (last, text): &mut (Option<Instant>, Vec<u8>)) {
    let Some(instant) = time else { return out.extend(NEVER) };
    if last.replace(instant) != time {
        text.clear();
        write!(text, "\"{instant}\"").ok();
    }
    out.extend_from_slice(text);
}

fn status(status: Status) -> &'static [u8] {
    match status {
        Status::Present => br#""PRESENT""#,
        Status::Null => br#""NULL_VALUE""#,
        Status::NotFound => br#""NOT_FOUND""#,
        Status::Stale => br#""OUTSIDE_MAX_AGE""#,
    }
}

/// As `query --format json` writes it.
fn cell(out: &mut Vec<u8>, cell: &Cell, kind: &Type) {
    match cell {
        Cell::Null => put(out, &()),
        Cell::Bool(value) => put(out, value),
        Cell::Int(value) => put(out, value),
        Cell::Text(text) => put(out, text),
        // JSON has no such numbers, and Feast spells them so.
        Cell::Float(value) if value.is_nan() => put(out, "NaN"),
        Cell::Float(value) if value.is_infinite() => put(out, if *value > 0.0 { "Infinity" } else { "-Infinity" }),
        Cell::Float(value) => put(out, value),
        other => {
            let (array, field) = (Cell::column([other], kind).ok(), Column::new("", kind.clone()).field().into());
            let options = EncoderOptions::default().with_explicit_nulls(true);
            match array.as_ref().and_then(|array| make_encoder(&field, array, &options).ok()) {
                Some(mut encoder) => encoder.encode(0, out),
                // Arrow has no JSON for a map whose keys are not text.
                None => put(out, &array.as_ref().and_then(|array| array_value_to_string(array, 0).ok())),
            }
        }
    }
}
