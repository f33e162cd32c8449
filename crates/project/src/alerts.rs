//! `alerts`: where word of a stop, a failure or a recovery goes.
//!
//! Invariant: a webhook's URL is a secret even where it is written out, so no problem quotes what it found here.

use std::fmt;
use std::path::Path;

use tidegate_core::{Digest, Duration};
use url::Url;

use crate::problem::{Problem, Result};
use crate::yaml::{Node, Scalar, read_text};
use crate::{Choices, Env, Instance, PROJECT_FILE, Project};

#[derive(Clone)]
pub struct Destination {
    pub channel: Channel,
    /// For one attempt.
    pub timeout: Duration,
    /// Its place in the list, from 1.
    place: usize,
    /// A variable of its own that is not set, which matters only to commands that send alerts.
    unset: Option<Problem>,
}

#[derive(Clone)]
pub enum Channel {
    Webhook(Scalar),
    /// A program and its arguments.
    Command(Vec<Scalar>),
}

impl Destination {
    /// An instance's own destinations, or else the project's if it is the first instance.
    pub(crate) fn read_all(own: Option<&Node>, shared: Option<&Node>, is_first: bool, env: &Env) -> Result<Vec<Self>> {
        Self::each(own.or(shared.filter(|_| is_first)), env).collect()
    }

    fn each(list: Option<&Node>, env: &Env) -> impl Iterator<Item = Result<Self>> {
        let items = list.into_iter().flat_map(Node::items);
        items.enumerate().map(|(index, node)| {
            let read = Self::read(&node.in_use(&env.lenient())?, index + 1)?;
            Ok(Self { unset: node.in_use(env).err(), ..read })
        })
    }

    fn read(node: &Node, place: usize) -> Result<Self> {
        // A problem that has a line is shown with that line's text.
        let unquoted = |message: &str| Problem::new(format!("the alert on line {} {message}", node.line.0));
        if !node.is_map() || node.entries()?.iter().any(|(key, _)| key.value.contains('/')) {
            return Err(unquoted("must be `{ webhook: \"${ALERT_URL}\" }` or `{ command: [./page.sh] }`"));
        }
        let fields = node.fields(&["webhook", "command", "timeout"])?;
        let (channel, usual) = match fields.one_of(&["webhook", "command"])? {
            ("webhook", url) => {
                let is_web = |text: &str| Url::parse(text).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
                // Commands that send nothing leave a variable that is not set as it is.
                let url = url.scalar().ok().filter(|url| {
                    let text = url.value.to_string();
                    is_web(&text) || url.written.is_none() && text.contains("${")
                });
                (Channel::Webhook(url.ok_or_else(|| unquoted("needs a URL that starts with https:// or http://"))?), 5)
            }
            (_, words) if words.items().is_empty() => return Err(words.line.problem("`command` needs a program")),
            (_, words) => (Channel::Command(words.items().iter().map(Node::scalar).collect::<Result<_>>()?), 10),
        };
        let timeout = |node: &Node| match node.parsed()? {
            length if length > Duration(0) && length <= Duration::seconds(300) => Ok(length),
            _ => Err(node.expected("a duration above 0s, up to 5m")),
        };
        Ok(Self {
            channel,
            timeout: fields.read("timeout", timeout)?.unwrap_or(Duration::seconds(usual)),
            place,
            unset: None,
        })
    }

    /// Knows it again after the list is reordered or a secret is rotated.
    pub fn digest(&self) -> Digest {
        Digest::of(&self.channel.words().iter().map(Scalar::to_string).collect::<Vec<_>>())
    }
}

impl Channel {
    pub fn words(&self) -> &[Scalar] {
        match self {
            Self::Webhook(url) => std::slice::from_ref(url),
            Self::Command(words) => words,
        }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.channel {
            Channel::Webhook(_) => write!(f, "destination {} (webhook)", self.place),
            Channel::Command(words) => write!(f, "destination {} (`{}`)", self.place, words[0]),
        }
    }
}

impl fmt::Debug for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Project {
    /// Fails unless every destination's variables are set.
    pub fn check_alerts(&self) -> Result<()> {
        let unset = self.alerts.iter().find_map(|to| to.unset.clone());
        unset.map_or(Ok(()), |problem| Err(problem.in_file(PROJECT_FILE)))
    }

    /// Of a project that does not load, what is needed to say so: its name, the instance, and such destinations as
    /// can still be read.
    pub fn remains(root: &Path, choices: &Choices, env: &Env) -> Self {
        let (text, lenient) = (read_text(&root.join(PROJECT_FILE)).unwrap_or_default(), env.lenient());
        let setting = |key: &str| {
            let node = Node::parse(&text, &lenient).or_else(|_| Node::parse(&lines_of(key, &text), &lenient));
            child(&node.ok()?, key).cloned()
        };
        let mut project = Self { root: root.to_owned(), ..Self::detached(env.clone()) };
        let folder = || root.file_name().unwrap_or_default().to_string_lossy().into_owned();
        project.name = setting("name").and_then(|name| name.text().ok()).unwrap_or_else(folder);
        let store = setting("store").and_then(|node| crate::store::read(&node, root, env).ok());
        project.store = store.unwrap_or_else(|| tidegate_s3::Address::Local(root.join(crate::store::DEFAULT_STORE)));
        let instances = setting("instances").unwrap_or(Node::NOTHING);
        let first = instances.entries().ok().and_then(<[_]>::first);
        let first = first.map_or(project.instance.name.clone(), |(name, _)| name.value.clone());
        let name = choices.instance.as_ref().unwrap_or(&first);
        if Instance::check_name(name).is_ok() {
            let (own, shared) = (child(&instances, name).and_then(|own| child(own, "alerts")), setting("alerts"));
            let list = own.or(shared.as_ref().filter(|_| *name == first));
            project.alerts = Destination::each(list, &lenient).flatten().collect();
            project.instance = Instance::named(name);
            project.instances = [(first.clone(), Instance::named(&first))].into();
        }
        project
    }
}

fn child<'a>(node: &'a Node, key: &str) -> Option<&'a Node> {
    node.entries().ok()?.iter().find(|(name, _)| name.value == key).map(|(_, child)| child)
}

/// One top-level setting of a file that is not valid YAML as a whole.
fn lines_of(key: &str, text: &str) -> String {
    let mut lines = text.lines().skip_while(|line| !line.starts_with(&format!("{key}:")));
    let first = lines.next();
    let rest = lines.take_while(|line| line.is_empty() || line.starts_with([' ', '-', '#', ']', '}']));
    first.into_iter().chain(rest).flat_map(|line| [line, "\n"]).collect()
}
