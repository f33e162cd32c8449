//! `${NAME}` in settings.
//!
//! Invariant: every value that was read is remembered, so that [`Env::redact`] can take it out of any message.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use regex::Regex;

#[derive(Clone, Default)]
pub struct Env {
    variables: Arc<BTreeMap<String, String>>,
    is_lenient: bool,
    read: Arc<Mutex<BTreeMap<String, String>>>,
}

static REFERENCE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$\{([A-Za-z_][A-Za-z0-9_]*)\}").expect("the pattern is valid"));

impl Env {
    pub fn new(variables: impl IntoIterator<Item = (String, String)>) -> Self {
        Self { variables: Arc::new(variables.into_iter().collect()), is_lenient: false, read: Arc::default() }
    }

    pub fn of_process() -> Self {
        Self::new(std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok())))
    }

    /// One that leaves a text as it is if a variable in it is not set, for commands that only read the store.
    pub fn lenient(&self) -> Self {
        Self { is_lenient: true, ..self.clone() }
    }

    pub(crate) fn strict(&self) -> Self {
        Self { is_lenient: false, ..self.clone() }
    }

    pub(crate) fn is_missing_from(&self, text: &str) -> bool {
        REFERENCE.captures_iter(text).any(|found| !self.variables.contains_key(&found[1]))
    }

    /// The text with its references filled in, or none if it has no reference.
    pub fn expand(&self, text: &str) -> Result<Option<String>, String> {
        if !text.contains("${") || !REFERENCE.is_match(text) || self.is_lenient && self.is_missing_from(text) {
            return Ok(None);
        }
        for found in REFERENCE.captures_iter(text) {
            let name = &found[1];
            let value =
                self.variables.get(name).ok_or_else(|| format!("the environment variable `{name}` is not set"))?;
            self.read.lock().insert(name.to_owned(), value.clone());
        }
        Ok(Some(REFERENCE.replace_all(text, |found: &regex::Captures| self.variables[&found[1]].clone()).into_owned()))
    }

    /// The variables that have been read and that this text names, with their values.
    pub(crate) fn read_for(&self, text: &str) -> Vec<(String, String)> {
        let read = self.read.lock();
        REFERENCE
            .captures_iter(text)
            .filter_map(|found| Some((found[1].to_owned(), read.get(&found[1])?.clone())))
            .collect()
    }

    /// The text with `${NAME}` back in place of each value. A value of a letter or two would match by chance.
    pub fn redact(&self, text: &str) -> String {
        let read = self.read.lock();
        let mut values: Vec<_> = read.iter().map(|(name, value)| (name, value.trim_end_matches('/'))).collect();
        values.retain(|(_, value)| value.len() > 2);
        values.sort_by_key(|(_, value)| std::cmp::Reverse(value.len()));
        values.iter().fold(text.to_owned(), |text, (name, value)| text.replace(value, &format!("${{{name}}}")))
    }
}

impl fmt::Debug for Env {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Env")
    }
}
