//! `quality` rules: a rule of the column where one says the same, and else a condition on the whole table.

use serde_json::{Number, Value};

use super::import::column_called;
use super::sheet::{Sheet, Taken, listed};
use super::{ENGINE, Element, Settings, options, query, shifted, sql, word};
use crate::yaml;

const OPERATORS: [(&str, &str); 8] = [
    ("mustBe", "="),
    ("mustNotBe", "<>"),
    ("mustBeGreaterThan", ">"),
    ("mustBeGreaterOrEqualTo", ">="),
    ("mustBeLessThan", "<"),
    ("mustBeLessOrEqualTo", "<="),
    ("mustBeBetween", "between"),
    ("mustNotBeBetween", "not between"),
];

/// What a rule counts.
struct Metric {
    sql: String,
    /// The column's rule that fails on just the rows that are counted.
    rule: Option<(&'static str, Value)>,
}

pub fn read(sheet: &mut Sheet, table: &Element, column: Option<&str>, rule: &Settings) -> Taken {
    let (label, metric, is_library) = match (word(rule, "type"), word(rule, "metric").or(word(rule, "rule"))) {
        (Some("custom"), _) => return read_custom(sheet, column, rule),
        (Some("sql"), _) => {
            let sql = query::aggregate(word(rule, "query").unwrap_or_default(), table, column)?;
            ("query", Metric { sql, rule: None }, false)
        }
        (None | Some("library"), Some(name)) => (name, library(sheet, table, column, name, rule)?, true),
        _ => return Err("it is written for people to read".to_owned()),
    };
    let percent = match word(rule, "unit").filter(|_| is_library) {
        None | Some("rows") => false,
        Some("percent" | "%") if label != "rowCount" => true,
        Some(unit) => return Err(format!("`{label}` cannot be measured in `{unit}`")),
    };
    let mut limits = comparisons(rule)?;
    // In 3.0 a list of valid values needed no operator.
    if limits.is_empty() && rule.contains_key("validValues") {
        limits.push(("=", vec![0.into()]));
    }
    let mut grading = Settings::new();
    if word(rule, "severity").is_some_and(|level| ["info", "warn", "warning"].contains(&&*level.to_lowercase())) {
        grading.insert("severity".to_owned(), "notice".into());
    }
    grading.extend(word(rule, "description").map(|why| ("why".to_owned(), yaml::prose(why))));

    if let Some((key, value)) = metric.rule.and_then(|simple| column_rule(simple, &limits, percent, &grading))
        && sheet.set(column, key, value).is_ok()
    {
        return Ok(());
    }
    let observed = if percent { format!("100.0 * ({}) / greatest(count(*), 1)", metric.sql) } else { metric.sql };
    let is_count = is_library && !percent;
    let conditions: Vec<_> = limits.iter().map(|(sign, limit)| condition(&observed, sign, limit, is_count)).collect();
    if conditions.is_empty() {
        return Err("it has no operator, such as `mustBe`".to_owned());
    }
    let unnamed = column.map_or_else(|| label.to_owned(), |column| format!("{column}.{label}"));
    let name = yaml::prose(word(rule, "name").or(word(rule, "id")).unwrap_or(&unnamed));
    let check = [("name", name), ("expect", conditions.join(" and ").into()), ("scope", "table".into())];
    sheet.check(check.into_iter().map(|(key, value)| (key.to_owned(), value)).chain(grading).collect())
}

fn library(sheet: &Sheet, table: &Element, column: Option<&str>, metric: &str, rule: &Settings) -> Taken<Metric> {
    let argument = |name: &str| rule.get("arguments").and_then(|arguments| arguments.get(name)).or(rule.get(name));
    let rows_where = |conditions: Vec<String>| format!("count(*) filter (where {})", conditions.join(" or "));
    let column = match (metric, column, argument("properties").map(listed)) {
        ("rowCount", ..) => return Ok(Metric { sql: "count(*)".to_owned(), rule: None }),
        ("duplicateValues" | "duplicateCount", _, Some(names @ [_, ..])) => {
            let column = |name: &Value| Ok(sql::name(&column_called(table, name.as_str().unwrap_or_default())?));
            let columns = names.iter().map(column).collect::<Taken<Vec<_>>>()?.join(", ");
            return Ok(Metric { sql: format!("count(*) - count(distinct struct({columns}))"), rule: None });
        }
        (_, Some(column), _) => column,
        _ => return Err(format!("`{metric}` is not a metric of a whole table, or lacks its `arguments`")),
    };
    let (name, kind) = (sql::name(column), sheet.kind(column));
    let kind = kind.as_ref();
    let nulls = || Metric { sql: format!("count(*) - count({name})"), rule: Some(("required", true.into())) };
    Ok(match metric {
        "nullValues" | "nullCheck" => nulls(),
        "duplicateValues" | "duplicateCount" => {
            Metric { sql: format!("count({name}) - count(distinct {name})"), rule: Some(("unique", true.into())) }
        }
        "missingValues" => {
            let usual = [Value::Null, "".into()];
            let words = argument(metric).map_or(&usual[..], listed);
            // An empty cell is read as null, and so is a word such as `N/A` among numbers.
            let possible = sql::possible(words, kind);
            let counts_null = possible.len() < words.len() || words.contains(&usual[1]);
            if counts_null && possible.is_empty() {
                return Ok(nulls());
            }
            let null = counts_null.then(|| format!("{name} is null"));
            Metric { sql: rows_where(null.into_iter().chain([sql::among(column, kind, words)]).collect()), rule: None }
        }
        "invalidValues" | "validValues" => {
            let (mut invalid, mut rules) = (Vec::new(), Vec::new());
            if let Some(values) = argument("validValues").map(listed) {
                invalid.push(format!("not ({})", sql::among(column, kind, values)));
                rules.push(("allowed", sql::possible(values, kind).into()));
            }
            if let Some(pattern) = argument("pattern") {
                let pattern = pattern.as_str().ok_or("its `pattern` is not text")?;
                invalid.push(format!("not regexp_like({}, {})", sql::as_text(column, kind), sql::text(pattern)));
                rules.push(("pattern", options::whole(pattern)?.into()));
            }
            let rule = rules.pop().ok_or("it has neither `validValues` nor a `pattern`")?;
            Metric { sql: rows_where(invalid), rule: rules.is_empty().then_some(rule) }
        }
        _ => return Err(format!("`{metric}` is not a metric of the standard")),
    })
}

/// Each operator of a rule, and the one or two numbers that it compares with.
fn comparisons(rule: &Settings) -> Taken<Vec<(&'static str, Vec<Number>)>> {
    let operators = rule.iter().filter(|(key, _)| key.starts_with("must"));
    let comparison = |(key, value): (&String, &Value)| {
        let known = OPERATORS.iter().find(|(name, _)| name == key);
        let sign = known.ok_or_else(|| format!("`{key}` is not an operator"))?.1;
        match (sign.ends_with("between"), listed(value)) {
            (false, [Value::Number(limit)]) => Ok((sign, vec![limit.clone()])),
            (true, [Value::Number(low), Value::Number(high)]) => Ok((sign, vec![low.clone(), high.clone()])),
            (two, _) => Err(format!("`{key}` needs {}", if two { "two numbers" } else { "a number" })),
        }
    };
    operators.map(comparison).collect()
}

/// The standard's "between" leaves out both ends, where SQL's takes them in.
fn condition(observed: &str, sign: &str, limits: &[Number], is_count: bool) -> String {
    let [low, high] = limits else {
        return limits.iter().map(|limit| format!("{observed} {sign} {limit}")).collect();
    };
    match (low.as_i64().zip(high.as_i64()).filter(|_| is_count), sign) {
        // One comparison lets the check report the count that it saw.
        (Some((low, high)), _) => format!("{observed} {sign} {} and {}", low.saturating_add(1), high.saturating_sub(1)),
        (None, "between") => format!("{observed} > {low} and {observed} < {high}"),
        (None, _) => format!("({observed} <= {low} or {observed} >= {high})"),
    }
}

/// A column's rule can say "none" and "at most this share".
fn column_rule(
    (key, value): (&'static str, Value),
    limits: &[(&str, Vec<Number>)],
    percent: bool,
    grading: &Settings,
) -> Option<(&'static str, Value)> {
    let [(sign, limit)] = limits else { return None };
    let limit = limit.first()?.as_f64()?;
    let share = Value::from(shifted(limit, -2));
    let (key, value, tolerate) = match (*sign, key) {
        ("<=", "required") if percent => ("max_null", share, None),
        ("=" | "<=", _) if limit == 0.0 => (key, value, None),
        ("<", _) if limit == 1.0 && !percent => (key, value, None),
        ("<=", "allowed" | "pattern") if percent => (key, value, Some(("tolerate".to_owned(), share))),
        _ => return None,
    };
    if tolerate.is_none() && grading.is_empty() {
        return Some((key, value));
    }
    Some((key, [("value".to_owned(), value)].into_iter().chain(tolerate).chain(grading.clone()).collect()))
}

fn read_custom(sheet: &mut Sheet, column: Option<&str>, rule: &Settings) -> Taken {
    if word(rule, "engine") != Some(ENGINE) {
        return Err("it is written for another engine".to_owned());
    }
    let settings = rule.get("implementation").and_then(Value::as_object).ok_or("its `implementation` is no mapping")?;
    if settings.contains_key("expect") {
        return sheet.check(settings.clone());
    }
    // A contract may say what is checked, but not where rows come from or which are dropped.
    match settings.keys().find(|key| column.is_none() && !["drift", "new_columns"].contains(&key.as_str())) {
        Some(key) => Err(format!("`{key}` is not for a contract to set")),
        None => settings.iter().try_for_each(|(key, value)| sheet.set(column, key, value.clone())),
    }
}
