//! What the repository's continuous integration is set up to run.
//!
//! It reads the words of each line, and no more: it cannot tell whether a job is enabled, or passed.

use std::fs;
use std::path::Path;

use itertools::Itertools;

use super::evidence::Found;

/// Files, or folders of them, in the project's folder or above it as far as the repository's.
const PLACES: [&str; 8] = [
    ".github/workflows",
    ".gitlab-ci.yml",
    ".circleci",
    ".buildkite",
    ".ci",
    "azure-pipelines.yml",
    "bitbucket-pipelines.yml",
    "Jenkinsfile",
];

/// These take the next word as their value.
const OPTIONS: [&str; 5] = ["-C", "--instance", "--var", "--as-of", "--keys"];

/// The words of each command, with its file and line.
pub(super) struct Automation(Vec<(String, Vec<String>)>);

impl Automation {
    pub fn of(root: &Path) -> Self {
        let top = root.ancestors().position(|folder| folder.join(".git").exists()).unwrap_or(0);
        let mut commands = Vec::new();
        for (folder, place) in root.ancestors().take(top + 1).cartesian_product(PLACES) {
            let inside = fs::read_dir(folder.join(place)).into_iter().flatten().flatten().map(|entry| entry.path());
            for file in inside.chain([folder.join(place)]).sorted() {
                let name = file.strip_prefix(folder).unwrap_or(&file).display();
                for (line, number) in fs::read_to_string(&file).unwrap_or_default().lines().zip(1..) {
                    commands.extend(commands_in(line).map(|words| (format!("{name}:{number}"), words)));
                }
            }
        }
        Self(commands)
    }

    /// Whether it runs `tidegate` with just these arguments, or with them and a list of names that holds `or_of`.
    pub fn runs(&self, wanted: &[&str], or_of: Option<&str>) -> Found {
        let is_it = |words: &[String]| {
            let Some(program) = words.iter().position(|word| word.rsplit('/').next() == Some("tidegate")) else {
                return false;
            };
            let is_argument =
                |(before, word): &(&String, &String)| !word.starts_with('-') && !OPTIONS.contains(&before.as_str());
            let arguments = words[program..]
                .iter()
                .tuple_windows()
                .filter(is_argument)
                .map(|(_, word)| word.split('@').next().unwrap_or(word));
            let arguments = arguments.collect_vec();
            arguments
                .strip_prefix(wanted)
                .is_some_and(|rest| rest.is_empty() || or_of.is_some_and(|name| rest.contains(&name)))
        };
        self.find(&format!("`tidegate {}`", wanted.join(" ")), is_it)
    }

    pub fn names(&self, file: &str) -> Found {
        self.find(file, |words| words.iter().any(|word| Path::new(word).ends_with(file)))
    }

    fn find(&self, what: &str, is_it: impl Fn(&[String]) -> bool) -> Found {
        let found = self.0.iter().find(|(_, words)| is_it(words));
        found.map(|(place, _)| format!("{place} runs {what}")).ok_or_else(|| format!("have CI run {what}"))
    }
}

/// Comments, the titles of steps and what is only printed are not commands.
fn commands_in(line: &str) -> impl Iterator<Item = Vec<String>> {
    let code = line.split_whitespace().take_while(|word| !word.starts_with('#') && *word != "//").join(" ");
    // What is printed may itself have a semicolon in it.
    let code = match code.split_once("echo ") {
        Some((before, rest)) => format!("{before}echo {}", rest.split(['"', '\'']).step_by(2).join("")),
        None => code,
    };
    let words = |command: &str| {
        command.split([' ', '"', '\'']).filter(|word| !word.is_empty()).map(str::to_owned).collect_vec()
    };
    let commands = code.split([';', '&', '|', '>', ',', '(', ')', '[', ']', '{', '}']).map(words).collect_vec();
    commands
        .into_iter()
        .filter(|words| !words.iter().any(|word| ["name:", "echo", "--help", "-h"].contains(&word.as_str())))
}
