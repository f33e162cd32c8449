//! The one place that turns an error into words and an exit status.

use std::path::{Path, PathBuf};

use serde_json::json;
use tidegate_project::{Problem, Problems};
use tidegate_run::Error;
use tidegate_store::RunStatus;

use crate::output::{self, Message};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Fine = 0,
    Stopped = 1,
    Wrong = 2,
    Failed = 3,
    /// As a shell reports a command that Ctrl-C ended.
    Interrupted = 130,
}

pub struct Failure {
    exit: Exit,
    problems: Vec<Problem>,
    /// Where the problems' files are, so that their lines can be quoted.
    root: Option<PathBuf>,
}

pub type Result<T = Exit> = std::result::Result<T, Failure>;

impl Failure {
    pub fn system(message: impl Into<String>) -> Self {
        Self { exit: Exit::Failed, problems: vec![Problem::new(message)], root: None }
    }

    pub fn under(self, root: &Path) -> Self {
        Self { root: Some(root.to_owned()), ..self }
    }

    pub fn redacted(mut self, env: &tidegate_project::Env) -> Self {
        self.problems.iter_mut().for_each(|problem| problem.message = env.redact(&problem.message));
        self
    }

    /// The first thing that is wrong.
    pub fn into_problem(self) -> Problem {
        self.problems.into_iter().next().unwrap_or_else(|| Problem::new("something is wrong"))
    }

    pub fn exit(&self) -> Exit {
        self.exit
    }

    /// Each problem with its place and hint, and without the line that it points at.
    pub fn sentences(&self) -> Vec<String> {
        self.problems.iter().map(Problem::to_string).collect()
    }

    pub fn tell(self, json: bool) -> Exit {
        for Problem { message, file, line, hint } in &self.problems {
            let mut said = Message::error(message);
            if let Some(file) = file {
                said = said.at(file, *line);
                let text = self.root.as_ref().and_then(|root| tidegate_project::read_text(&root.join(file)).ok());
                let quote = text
                    .zip(*line)
                    .and_then(|(text, line)| Some(text.lines().nth(line as usize - 1)?.trim().to_owned()));
                // A line with a password written into it must not end up in a log.
                said = said.lines(
                    quote.filter(|quote| !quote.is_empty() && !quote.contains("://")).map(|quote| format!("| {quote}")),
                );
            }
            said.hints(hint.clone()).say();
        }
        if json {
            output::json(&json!({"error": self.problems.first(), "errors": self.problems}));
        }
        self.exit
    }
}

impl From<RunStatus> for Exit {
    fn from(status: RunStatus) -> Self {
        match status {
            RunStatus::Passed => Self::Fine,
            RunStatus::Stopped => Self::Stopped,
            RunStatus::Failed => Self::Failed,
        }
    }
}

impl From<Problems> for Failure {
    fn from(Problems(problems): Problems) -> Self {
        Self { exit: Exit::Wrong, problems, root: None }
    }
}

impl From<Problem> for Failure {
    fn from(problem: Problem) -> Self {
        Problems::from(problem).into()
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Wrong(problem) => problem.into(),
            Error::Compute { summary, detail } => Self::system(detail.unwrap_or(summary)),
            other if other.is_interrupt() => Self { exit: Exit::Interrupted, ..Self::system(other.to_string()) },
            other => Self::system(other.to_string()),
        }
    }
}

impl From<tidegate_store::Error> for Failure {
    fn from(error: tidegate_store::Error) -> Self {
        Error::from(error).into()
    }
}
