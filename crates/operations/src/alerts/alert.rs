//! An alert as it is sent: what happened, the evidence, what stays published, and what to type next.
//!
//! Invariant: all that it says of data is read from the journal, which holds no example row and no `pii` value.

use itertools::Itertools;
use serde::Serialize;
use serde_json::{Value, json};
use tidegate_core::words::{counted, figure, printable, quoted};
use tidegate_project::Project;
use tidegate_store::{Build, Checked, Outcome, Record, Status, Store};

use super::incidents::{About, Event, Waiting};

/// Slack splits a message that is longer than 4,000 characters.
const SLACK_LIMIT: usize = 3_900;
const LONGEST_LINE: usize = 300;
/// Past these many, the rest are counted.
const MOST_NAMES: usize = 5;
const MOST_CHECKS: usize = 8;
const MOST_BATCHES: usize = 3;

/// This is the JSON that a command reads.
#[derive(Serialize)]
pub(super) struct Alert {
    pub id: String,
    pub event: Event,
    project: String,
    instance: String,
    time: String,
    run: Option<u64>,
    pub summary: String,
    assets: Vec<Turn>,
    skipped: Vec<String>,
    problems: Vec<String>,
    next: Vec<String>,
    text: String,
}

#[derive(Serialize)]
struct Turn {
    name: String,
    status: Status,
    /// What is published.
    version: Option<u64>,
    /// Partitions pass one by one, so a stop may have published the others.
    #[serde(skip)]
    is_partly_new: bool,
    error: Option<String>,
    /// Those that failed.
    checks: Vec<Checked>,
}

impl Alert {
    /// Without a store it has only the assets' names, which is better than silence.
    pub fn of(waiting: &Waiting, project: &Project, store: Option<&Store>) -> Self {
        let (run, summary, builds, skipped, problems) = match waiting.about.clone() {
            About::Other { summary, problems } => (None, summary, vec![], vec![], problems),
            About::Assets { run, turns, skipped } => {
                let builds = turns.iter().filter_map(|(name, entry)| build(store?, name, *entry)).collect_vec();
                let names = listed(&turns.into_iter().map(|(name, _)| name).collect_vec());
                let summary = match waiting.event {
                    Event::Recovered => format!("{names} recovered"),
                    Event::Stopped => format!("the gate stopped {names}"),
                    _ if builds.iter().any(|build| build.status == Status::Stopped) => {
                        format!("{names} failed or stopped")
                    }
                    _ => format!("{names} failed"),
                };
                (Some(run), summary, builds, skipped, vec![])
            }
        };
        let instance = project.instance.name.clone();
        let is_first = project.instances.keys().next() == Some(&instance);
        let (flag, place) = match is_first {
            true => (String::new(), project.name.clone()),
            false => (format!(" --instance {instance}"), format!("{} ({instance})", project.name)),
        };
        let next = next(waiting.event, run, &builds).into_iter().map(|words| format!("tidegate{flag} {words}"));
        let mut alert = Self {
            id: waiting.id.clone(),
            event: waiting.event,
            project: project.env.redact(&project.name),
            instance,
            time: waiting.at.utc().format("%Y-%m-%dT%H:%M:%SZ").to_string(),
            run,
            summary: project.env.redact(&format!("{place}: {summary}")),
            next: next.collect(),
            assets: builds.into_iter().map(Turn::from).collect(),
            skipped,
            problems,
            text: String::new(),
        };
        alert.text = [vec![alert.summary.clone()], alert.evidence(), alert.ending()].concat().join("\n");
        alert
    }

    fn evidence(&self) -> Vec<String> {
        let problems = self.problems.iter().flat_map(|problem| problem.lines()).map(str::to_owned);
        self.assets.iter().flat_map(Turn::lines).chain(problems).map(|line| printable(&line)).collect()
    }

    fn ending(&self) -> Vec<String> {
        let skipped = (!self.skipped.is_empty()).then(|| format!("skipped: {}", listed(&self.skipped)));
        let stands = (self.event == Event::Failed && self.run.is_none()).then(|| "all that was published stays".into());
        let when = self.run.map_or_else(|| format!("at {}", self.time), |run| format!("run {run}, at {}", self.time));
        let next = self.next.iter().map(|command| format!("next: {command}"));
        skipped.into_iter().chain(stands).chain([when]).chain(next).collect()
    }

    /// A body for Slack's incoming webhooks. All but the summary is in a block of code, which data cannot close.
    pub fn for_slack(&self) -> Value {
        let in_code = |line: &String| escaped(&line.replace('`', "'")) + "\n";
        let opening = format!("{}\n```\n", escaped(&printable(&self.summary)));
        let (ending, more) = (self.ending().iter().map(in_code).join(""), "and more\n");
        let length = |text: &str| text.encode_utf16().count();
        let mut room = SLACK_LIMIT.checked_sub(length(&opening) + length(&ending) + more.len());
        let fits = |line: &String| {
            room = room.and_then(|room| room.checked_sub(length(line)));
            room.is_some()
        };
        let evidence: String = self.evidence().iter().map(in_code).take_while(fits).collect();
        let more = if room.is_some() { "" } else { more };
        json!({"text": format!("{opening}{evidence}{more}{ending}```"), "unfurl_links": false, "unfurl_media": false})
    }
}

impl From<Build> for Turn {
    fn from(Build { name, status, version, error, mut checks, partitions, .. }: Build) -> Self {
        checks.retain(|check| check.outcome == Outcome::Fail);
        let is_partly_new = (1..partitions.len()).contains(&checks.iter().map(|check| &check.batch).unique().count());
        Self { name, status, version, is_partly_new, error, checks }
    }
}

impl Turn {
    fn lines(&self) -> Vec<String> {
        let Self { name, status, version, is_partly_new, error, checks } = self;
        let mut lines = vec![match version {
            Some(version) if *status == Status::Built => format!("`{name}` passed; version {version} is published"),
            Some(version) if status.is_settled() => {
                format!("`{name}` has nothing new; version {version} remains published")
            }
            Some(version) if *is_partly_new => format!("`{name}` stopped in part; version {version} has the rest"),
            Some(version) => format!("`{name}` {status}; version {version} remains published"),
            None => format!("`{name}` {status}; nothing is published"),
        }];
        lines.extend(error.iter().flat_map(|error| error.lines()).map(|line| format!("  {line}")));
        for check in checks.iter().take(MOST_CHECKS) {
            let batch = if check.batch == *name { String::new() } else { format!(" in {}", check.batch) };
            let observed = match &check.observed {
                Value::Null => String::new(),
                Value::String(text) => format!("observed {text}, "),
                other => format!("observed {}, ", other.as_f64().map_or_else(|| other.to_string(), figure)),
            };
            lines.push(format!("  `{}`{batch}: {observed}expected {}", check.name, check.expected));
            lines.extend(check.message.iter().map(|message| format!("    {message}")));
        }
        lines.extend(checks.get(MOST_CHECKS).map(|_| format!("  and {} more", checks.len() - MOST_CHECKS)));
        lines
    }
}

fn build(store: &Store, name: &str, entry: u64) -> Option<Build> {
    match store.entry(entry).ok()?.record {
        Record::Build { build, .. } => Some(*build),
        Record::Run(run) => run.assets.into_iter().find(|build| build.name == name),
        _ => None,
    }
}

/// Where to look, and then what can be decided about the first asset that was stopped.
fn next(event: Event, run: Option<u64>, builds: &[Build]) -> Vec<String> {
    let mut next = match (event, run) {
        (Event::Test | Event::Recovered | Event::Skewed, _) => vec![],
        (_, Some(run)) => vec![format!("show {run}")],
        (_, None) => vec!["status".to_owned(), "run".to_owned()],
    };
    if let Some(build @ Build { name, .. }) = builds.iter().find(|build| build.status == Status::Stopped) {
        let is_final = build.checks.iter().any(|check| check.outcome == Outcome::Fail && check.is_final);
        // More batches may be stopped behind these, with no alert, by the time that someone decides.
        let failed = build.checks.iter().filter(|check| check.outcome == Outcome::Fail);
        let batches = failed.map(|check| &check.batch).unique().take(MOST_BATCHES).collect_vec();
        let which =
            batches.iter().filter(|_| batches != [name]).map(|batch| format!(" --batch={}", for_shell(batch))).join("");
        next.extend((build.rejected > 0).then(|| format!("query \"select * from rejected.{name}\"")));
        next.extend((!is_final).then(|| format!("accept {name}{which} --reason …")));
        next.extend((build.rows.is_some() && build.rows_in > 0).then(|| format!("reject {name}{which} --reason …")));
    }
    next
}

fn for_shell(word: &str) -> String {
    match word.chars().all(|letter| letter.is_ascii_alphanumeric() || "/._-:".contains(letter)) {
        true => word.to_owned(),
        // Slack is sent a quote in place of each backquote, and that would end these quotes.
        false => format!("'{}'", printable(word).replace('`', "?").replace('\'', r"'\''")),
    }
}

pub(super) fn listed(names: &[String]) -> String {
    match names.split_at_checked(MOST_NAMES) {
        Some((first, rest @ [_, ..])) => format!("{} and {}", quoted(first), counted(rest.len() as u64, "other")),
        _ => quoted(names),
    }
}

/// Slack reads a mention or a link only between `<` and `>`. The line is cut between escapes, never within one.
fn escaped(line: &str) -> String {
    let mut text = String::new();
    for letter in line.chars() {
        match letter {
            _ if text.len() >= LONGEST_LINE => return text + "…",
            '&' => text += "&amp;",
            '<' => text += "&lt;",
            '>' => text += "&gt;",
            other => text.push(other),
        }
    }
    text
}
