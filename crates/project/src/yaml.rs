//! YAML as a tree that remembers its lines, and readers that say what they expected.

use std::fmt;
use std::io::Read;
use std::path::Path;
use std::str::FromStr;

use serde::de::{self, DeserializeOwned, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_saphyr::Spanned;
use tidegate_core::words::{quoted, suggest};
use tidegate_core::{Instant, Zone};

use crate::Env;
use crate::problem::{Line, Located, Problem, Result};
pub(crate) use crate::scalar::{Literal, Scalar};

#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub line: Line,
    value: Value,
}

#[derive(Clone, Debug)]
enum Value {
    Null,
    Scalar(Scalar),
    List(Vec<Node>),
    Map(Vec<(Located<String>, Node)>),
}

/// A mapping whose keys have been checked.
pub(crate) struct Fields<'a> {
    line: Line,
    entries: &'a [(Located<String>, Node)],
}

/// A project's file as text, honouring a byte order mark, and with `\n` for every end of line.
pub fn read_text(path: &Path) -> Result<String> {
    let mut text = String::new();
    let mut decoding = encoding_rs_io::DecodeReaderBytesBuilder::new();
    decoding.utf8_passthru(true).strip_bom(true);
    match std::fs::read(path).and_then(|bytes| decoding.build(bytes.as_slice()).read_to_string(&mut text)) {
        Ok(_) => Ok(text.replace("\r\n", "\n").replace('\r', "\n")),
        Err(error) => Err(Problem::new(format!("cannot read the file: {error}"))),
    }
}

/// Reads `no` and `007` as text. A mistake is its line, and what is wrong there.
pub fn parse_yaml<T: DeserializeOwned>(text: &str) -> Result<T, (Line, String)> {
    let options = serde_saphyr::options! {
        strict_booleans: true,
        leading_zero_numbers_as_strings: true,
        with_snippet: false,
    };
    serde_saphyr::from_str_with_options(text, options).map_err(|error| {
        let said = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
        let said = said.rsplit_once(" at line ").map_or(said.as_str(), |(said, _)| said);
        (Line(error.location().map_or(0, |place| place.line() as u32)), said.to_owned())
    })
}

impl Node {
    pub const NOTHING: Self = Self { line: Line(1), value: Value::Null };

    pub fn parse(text: &str, env: &Env) -> Result<Self> {
        if text.lines().all(|line| line.trim().is_empty() || line.trim_start().starts_with('#')) {
            return Ok(Self::NOTHING);
        }
        let mut node: Self = parse_yaml(text).map_err(|(line, said)| {
            let hint = "put quotes around text that holds `: `, ` #` or, between brackets, `,`, `[` or `{`";
            line.problem(format!("this is not valid YAML: {said}"))
                .hint((!said.contains("duplicate")).then(|| hint.to_owned()))
        })?;
        node.expand(env)?;
        Ok(node)
    }

    /// For a setting that was parsed leniently and turns out to apply: its variables must all be set.
    pub fn in_use(&self, env: &Env) -> Result<Self> {
        let mut node = self.clone();
        node.expand(env).map(|()| node)
    }

    fn expand(&mut self, env: &Env) -> Result<()> {
        match &mut self.value {
            Value::Scalar(Scalar { value: Literal::Text(text), written: written @ None }) => {
                if let Some(expanded) = env.expand(text).map_err(|message| self.line.problem(message))? {
                    *written = Some(std::mem::replace(text, expanded));
                }
                Ok(())
            }
            Value::List(items) => items.iter_mut().try_for_each(|item| item.expand(env)),
            Value::Map(entries) => entries.iter_mut().try_for_each(|(_, item)| item.expand(env)),
            _ => Ok(()),
        }
    }

    pub fn expected(&self, what: &str) -> Problem {
        let found = match &self.value {
            Value::Null => "nothing".to_owned(),
            Value::Scalar(scalar) => format!("`{scalar}`"),
            Value::List(_) => "a list".to_owned(),
            Value::Map(_) => "a mapping".to_owned(),
        };
        self.line.problem(format!("expected {what}, found {found}"))
    }

    pub fn is_null(&self) -> bool {
        matches!(self.value, Value::Null)
    }

    pub fn is_map(&self) -> bool {
        matches!(self.value, Value::Map(_))
    }

    pub fn scalar(&self) -> Result<Scalar> {
        match &self.value {
            Value::Scalar(scalar) => Ok(scalar.clone()),
            _ => Err(self.expected("a single value")),
        }
    }

    pub fn text(&self) -> Result<String> {
        Ok(self.scalar()?.value.to_string())
    }

    pub fn located(&self) -> Result<Located<String>> {
        Ok(Located { value: self.text()?, line: self.line })
    }

    /// Reads a type, a duration or anything else that explains its own mistakes.
    pub fn parsed<T: FromStr<Err = String>>(&self) -> Result<T> {
        self.text()?.parse().map_err(|message: String| self.line.problem(message))
    }

    pub fn instant(&self, zone: Zone) -> Result<Instant> {
        Instant::parse(&self.text()?, zone).map_err(|message| self.line.problem(message))
    }

    pub fn number<T: FromStr>(&self, what: &str, fits: impl Fn(&T) -> bool) -> Result<T> {
        self.text().ok().and_then(|text| text.parse().ok()).filter(fits).ok_or_else(|| self.expected(what))
    }

    pub fn share(&self) -> Result<f64> {
        self.number("a share from 0 to 1, such as 0.01", |share| (0.0..=1.0).contains(share))
    }

    pub fn flag(&self) -> Result<bool> {
        self.number("`true` or `false`", |_| true)
    }

    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T> {
        let text = self.text()?;
        let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(&text));
        found
            .map(|(_, value)| *value)
            .ok_or_else(|| self.expected(&format!("one of {}", quoted(choices.iter().map(|(name, _)| name)))))
    }

    /// A list's items, or a bare item as a list of one.
    pub fn items(&self) -> &[Self] {
        match &self.value {
            Value::List(items) => items,
            Value::Null => &[],
            _ => std::slice::from_ref(self),
        }
    }

    pub fn names(&self) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for item in self.items() {
            let name = item.text()?;
            if names.contains(&name) {
                return Err(item.line.problem(format!("`{name}` is listed twice")));
            }
            names.push(name);
        }
        if names.is_empty() { Err(self.expected("a name or a list of names")) } else { Ok(names) }
    }

    /// A mapping whose keys are the user's own names.
    pub fn entries(&self) -> Result<&[(Located<String>, Self)]> {
        match &self.value {
            Value::Map(entries) => Ok(entries),
            Value::Null => Ok(&[]),
            _ => Err(self.expected("a mapping of `name: value`")),
        }
    }

    /// A mapping of settings.
    pub fn fields(&self, known: &[&str]) -> Result<Fields<'_>> {
        let entries = self.entries()?;
        for (Located { value: key, line }, _) in entries {
            if !known.contains(&key.as_str()) {
                return Err(line.problem(format!("unknown key `{key}`")).hint(suggest(key, known.iter().copied())));
            }
        }
        Ok(Fields { line: self.line, entries })
    }

    /// Between brackets YAML cuts `decimal(12,2)` and `nullif(a, 0)` at the comma. This joins such pieces again.
    pub fn rejoined(&self) -> Self {
        let mut node = Self { line: self.line, value: Value::Null };
        node.value = match &self.value {
            Value::List(items) => Value::List(items.iter().fold(Vec::new(), |mut whole: Vec<Self>, item| {
                if !whole.last_mut().zip(item.text().ok()).is_some_and(|(last, piece)| last.resume(&piece)) {
                    whole.push(item.clone());
                }
                whole
            })),
            Value::Map(entries) => {
                Value::Map(entries.iter().fold(Vec::new(), |mut whole: Vec<(_, Self)>, (key, item)| {
                    let bare = matches!(item.value, Value::Null);
                    if !(bare && whole.last_mut().is_some_and(|(_, last)| last.resume(&key.value))) {
                        whole.push((key.clone(), item.clone()));
                    }
                    whole
                }))
            }
            other => other.clone(),
        };
        node
    }

    fn resume(&mut self, piece: &str) -> bool {
        let Value::Scalar(Scalar { value: Literal::Text(text), written: None }) = &mut self.value else { return false };
        let outside_quotes: String = text.split('\'').step_by(2).collect();
        let open = outside_quotes.matches('(').count() > outside_quotes.matches(')').count();
        if open {
            *text = format!("{text}, {piece}");
        }
        open
    }
}

impl<'a> Fields<'a> {
    pub fn get(&self, key: &str) -> Option<&'a Node> {
        self.entries.iter().find(|(name, _)| name.value == key).map(|(_, node)| node)
    }

    pub fn required(&self, key: &str) -> Result<&'a Node> {
        self.get(key).ok_or_else(|| self.line.problem(format!("`{key}` is missing")))
    }

    pub fn read<T>(&self, key: &str, read: impl FnOnce(&'a Node) -> Result<T>) -> Result<Option<T>> {
        self.get(key).map(read).transpose()
    }

    /// The first of these keys that is present, with its line.
    pub fn any_of(&self, keys: &[&str]) -> Option<&'a Located<String>> {
        self.entries.iter().map(|(key, _)| key).find(|key| keys.contains(&key.value.as_str()))
    }

    /// The one key of these that is present.
    pub fn one_of(&self, keys: &[&str]) -> Result<(&'a str, &'a Node)> {
        let mut found = self.entries.iter().filter(|(key, _)| keys.contains(&key.value.as_str()));
        match (found.next(), found.next()) {
            (Some((key, node)), None) => Ok((&key.value, node)),
            (Some((first, _)), Some((second, _))) => {
                Err(second.line.problem(format!("`{}` and `{}` cannot be used together", first.value, second.value)))
            }
            _ => Err(self.line.problem(format!("expected one of {}", quoted(keys)))),
        }
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let spanned = Spanned::<Value>::deserialize(deserializer)?;
        Ok(Self { line: Line(spanned.referenced.line() as u32), value: spanned.value })
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ValueVisitor)
    }
}

struct ValueVisitor;

fn scalar<E>(value: Literal) -> Result<Value, E> {
    Ok(Value::Scalar(Scalar { value, written: None }))
}

impl<'de> Visitor<'de> for ValueVisitor {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value, a list or a mapping")
    }

    fn visit_unit<E: de::Error>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<Value, E> {
        scalar(Literal::Bool(value))
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<Value, E> {
        scalar(Literal::Int(value))
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<Value, E> {
        scalar(value.try_into().map_or_else(|_| Literal::Text(value.to_string()), Literal::Int))
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<Value, E> {
        scalar(Literal::Float(value))
    }

    fn visit_str<E: de::Error>(self, value: &str) -> Result<Value, E> {
        scalar(Literal::Text(value.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).collect::<Result<_, _>>().map(Value::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let mut entries = Vec::new();
        while let Some((key, mut node)) = map.next_entry::<Spanned<String>, Node>()? {
            let line = Line(key.referenced.line() as u32);
            // An empty value has no place of its own, and a block starts on the line after its key.
            if !matches!(node.value, Value::Scalar(_)) {
                node.line = line;
            }
            entries.push((Located { value: key.value, line }, node));
        }
        Ok(Value::Map(entries))
    }
}
