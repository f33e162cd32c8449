//! A source's settings, checked and ready to look up.

use std::collections::{HashMap, HashSet};

use encoding_rs::Encoding;
use tidegate_core::settings::{DeclaredColumn, Reading};
use tidegate_core::{Column, Memory, Type, Zone};

use crate::value::time::Format;
use crate::{Error, Learned};

pub struct Settings<'a> {
    pub reading: &'a Reading,
    pub zone: Zone,
    pub memory: Memory,
    pub encoding: &'static Encoding,
    /// See [`Load::leave_packed`](crate::Load::leave_packed).
    pub packed: HashSet<String>,
    /// See [`Load::hand_on_at_once`](crate::Load::hand_on_at_once).
    pub is_prompt: bool,
    /// By name and by alias.
    declared: HashMap<&'a str, &'a DeclaredColumn>,
    formats: HashMap<&'a str, Format>,
    learned: HashSet<String>,
    ignore_new: bool,
}

impl<'a> Settings<'a> {
    pub fn new(
        reading: &'a Reading,
        learned: &Learned,
        zone: Zone,
        ignore_new: bool,
        memory: &Memory,
    ) -> Result<Self, Error> {
        let label = reading.encoding.as_deref().unwrap_or("utf-8");
        let encoding = Encoding::for_label_no_replacement(label.as_bytes())
            .ok_or_else(|| Error::Setting(format!("`{label}` is not an `encoding`; try windows-1252 or utf-16")))?;
        if reading.delimiter.is_some_and(|byte| !byte.is_ascii() || b"\"\r\n\0".contains(&byte)) {
            return Err(Error::Setting("a `delimiter` is one ASCII character, and not a quote or a line end".into()));
        }
        let mut formats = HashMap::new();
        for (column, written) in reading.columns.iter().filter_map(|column| Some((column, column.format.as_ref()?))) {
            let wrong = |problem| Error::Setting(format!("the `format` of `{}` {problem}", column.name));
            formats.insert(column.name.as_str(), Format::new(written).map_err(wrong)?);
        }
        let aliases =
            reading.columns.iter().flat_map(|column| column.aliases.iter().map(move |alias| (alias.as_str(), column)));
        let declared = aliases.chain(reading.columns.iter().map(|column| (column.name.as_str(), column))).collect();
        let learned: HashSet<_> = learned.columns().into_iter().map(|column| column.name).collect();
        let (ignore_new, packed) = (ignore_new && !learned.is_empty(), HashSet::new());
        Ok(Self {
            reading,
            zone,
            memory: memory.clone(),
            encoding,
            packed,
            is_prompt: false,
            declared,
            formats,
            ignore_new,
            learned,
        })
    }

    /// The column that a heading stands for. `index` names a heading that has no letters.
    pub fn name_for(&self, heading: &str, index: usize) -> String {
        match Column::name_for(heading) {
            name if name.is_empty() => self.current(&format!("column_{}", index + 1)).to_owned(),
            name => self.current(&name).to_owned(),
        }
    }

    /// What a column is now called, if `name` is an alias.
    pub fn current<'b>(&'b self, name: &'b str) -> &'b str {
        self.declared.get(name).map_or(name, |column| &column.name)
    }

    pub fn knows(&self, name: &str) -> bool {
        self.declared.contains_key(name) || self.learned.contains(name)
    }

    pub fn ignores(&self, name: &str) -> bool {
        self.ignore_new && !self.knows(name)
    }

    /// The declared type, which a `format` implies.
    pub fn kind(&self, name: &str) -> Option<Type> {
        self.declared.get(name)?.kind.clone().or_else(|| Some(self.format(name)?.kind()))
    }

    pub fn format(&self, name: &str) -> Option<&Format> {
        self.formats.get(name)
    }
}
