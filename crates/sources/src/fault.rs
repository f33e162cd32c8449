//! The two ways in which reading goes wrong: the data is bad ([`Fault`]) or the system failed ([`Error`]).

use std::{fmt, io};

use tidegate_core::Cancelled;
use tidegate_core::words::{number, printable};

use crate::Cause;

/// Bad data, which stops a gate.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Fault {
    /// The column whose type a value does not fit. None if the input is damaged, ambiguous or past a limit.
    pub column: Option<String>,
    /// The column's type was declared, not learned.
    pub declared: bool,
    /// "line 50,002" or "row 7".
    pub place: Option<String>,
    /// Kept apart, so that a private value can be hidden: `problem` and `hint` never quote data.
    pub value: Option<String>,
    pub count: u64,
    /// Said of the value if there is a column ("is not an int"), and else of the input ("is empty").
    pub problem: String,
    pub hint: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Cancelled(#[from] Cancelled),
    #[error("the read was abandoned")]
    Abandoned,
    #[error("cannot read {name}: {cause}")]
    Read { name: String, cause: Cause },
    #[error("{name} keeps changing while it is read; write it under a name ending in .tmp and then rename it")]
    Changing { name: String },
    /// A pattern, `encoding` or `format` is wrong: the remedy is in the project.
    #[error("{0}")]
    Setting(String),
}

impl Error {
    pub(crate) fn read(name: impl fmt::Display, cause: impl Into<Cause>) -> Self {
        Self::Read { name: name.to_string(), cause: cause.into() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    Line(u64),
    Row(u64),
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Line(line) => write!(f, "line {}", number(line)),
            Self::Row(row) => write!(f, "row {}", number(row)),
        }
    }
}

/// A fault whose place can still be compared.
#[derive(Clone, Debug)]
pub struct Flaw {
    pub fault: Box<Fault>,
    pub place: Option<Place>,
}

impl Flaw {
    pub fn new(problem: impl Into<String>) -> Self {
        Self { fault: Box::new(Fault { problem: problem.into(), count: 1, ..Fault::default() }), place: None }
    }

    pub fn at(self, place: Place) -> Self {
        Self { place: Some(place), ..self }
    }

    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.fault.hint = Some(hint.into());
        self
    }

    pub fn value(mut self, value: &str) -> Self {
        self.fault.value = Some(value.chars().take(200).collect());
        self
    }
}

/// The first flaw of each kind, with a count of the rest. Flaws must be added in the order of the file.
#[derive(Debug, Default)]
pub struct Flaws(indexmap::IndexMap<(Option<String>, String), Flaw>);

impl Flaws {
    pub fn add(&mut self, flaw: Flaw) {
        let (kind, count) = ((flaw.fault.column.clone(), flaw.fault.problem.clone()), flaw.fault.count);
        self.0.entry(kind).and_modify(|first| first.fault.count += count).or_insert(flaw);
    }

    pub fn append(&mut self, later: Self) {
        later.0.into_values().for_each(|flaw| self.add(flaw));
    }

    pub fn into_faults(mut self) -> Vec<Fault> {
        self.0.sort_by(|a, first, b, second| (first.place, a).cmp(&(second.place, b)));
        self.0.into_values().map(|flaw| Fault { place: flaw.place.map(|at| at.to_string()), ..*flaw.fault }).collect()
    }
}

/// Why a reader cannot go on.
#[derive(Debug)]
pub enum Stop {
    Flaw(Flaw),
    System(Cause),
    /// The whole pass is ending, for a reason that it has recorded.
    Halted,
}

impl Stop {
    /// A library's error is the system's if the operating system reported it, and else the file's.
    pub fn of(error: impl std::error::Error + Send + Sync + 'static) -> Self {
        let mut causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
        // A damaged offset makes a library seek to where no file can reach.
        let is_system =
            |error: &io::Error| error.raw_os_error().is_some() && error.kind() != io::ErrorKind::InvalidInput;
        if causes.any(|cause| cause.downcast_ref().is_some_and(is_system)) {
            return Self::System(error.into());
        }
        let reason: String = printable(&error.to_string()).chars().take(200).collect();
        Flaw::new(format!("cannot be read: {reason}")).hint("it may be cut off or damaged; get a new copy").into()
    }
}

impl From<Flaw> for Stop {
    fn from(flaw: Flaw) -> Self {
        Self::Flaw(flaw)
    }
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        Self::of(error)
    }
}
