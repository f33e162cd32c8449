//! One attempt to hand one alert to one destination.
//!
//! Invariant: it ends within the destination's timeout, and what it says of a failure holds no part of a URL.

use std::error::Error;
use std::io::{self, Read, Seek, SeekFrom};
use std::process::{Command, Stdio};

use reqwest::blocking::Client;
use reqwest::redirect::Policy;
use tidegate_core::{Cancel, Duration};
use tidegate_project::{Channel, Destination, Project, Scalar};
use tidegate_system::Family;

use super::alert::Alert;

pub(super) struct Miss {
    pub why: String,
    /// The destination answered and would not have this alert, so it may yet take another.
    pub is_refusal: bool,
}

pub(super) fn send(alert: &Alert, to: &Destination, project: &Project, cancel: &Cancel) -> Result<(), Miss> {
    // Settings that were read leniently may have a variable that is not set.
    for word in to.channel.words().iter().filter(|word| word.written.is_none()) {
        project.env.expand(&word.to_string())?;
    }
    let sent = match &to.channel {
        Channel::Webhook(url) => post(alert, url, to.timeout),
        Channel::Command(words) => call(alert, words, project, &cancel.within(Some(to.timeout))),
    };
    sent.map_err(|miss| Miss { why: project.env.redact(&miss.why), ..miss })
}

fn post(alert: &Alert, url: &Scalar, timeout: Duration) -> Result<(), Miss> {
    // A redirect would turn the request into a GET that seems to succeed, or hand the alert to a stranger.
    let client = Client::builder().redirect(Policy::none()).timeout(std::time::Duration::from(timeout)).build();
    let request = |client: Client| client.post(url.value.to_string()).json(&alert.for_slack()).send();
    match client.and_then(request).map(|response| response.status()) {
        Ok(status) if status.is_success() => Ok(()),
        Ok(status) => Err(Miss {
            why: format!(
                "it answered {status}{}",
                if status.is_redirection() { ", which is not followed" } else { "" }
            ),
            is_refusal: matches!(status.as_u16(), 400 | 413 | 422),
        }),
        Err(error) if error.is_timeout() => Err(format!("it did not answer within {timeout}").into()),
        Err(error) => {
            let host = error.url().and_then(|url| url.host_str()).map(str::to_owned);
            let error = error.without_url();
            let causes = std::iter::successors(Some(&error as &dyn Error), |error| (*error).source());
            let cause = causes.last().map(ToString::to_string).unwrap_or_default();
            Err(host.iter().fold(cause, |cause, host| cause.replace(host, "its host")).into())
        }
    }
}

fn call(alert: &Alert, words: &[Scalar], project: &Project, cancel: &Cancel) -> Result<(), Miss> {
    let words: Vec<String> = words.iter().map(|word| word.value.to_string()).collect();
    // Files, where pipes would block on a program that does not read, or that leaves a child behind.
    let (mut input, mut said) = (tempfile::tempfile()?, tempfile::tempfile()?);
    serde_json::to_writer(io::BufWriter::new(&input), alert).map_err(io::Error::from)?;
    io::Write::write_all(&mut input, b"\n").and_then(|()| input.rewind())?;
    let program = if words[0].contains('/') { project.root.join(&words[0]) } else { words[0].clone().into() };
    let mut command = Command::new(program);
    command.args(&words[1..]).current_dir(&project.root).stdin(input).stdout(Stdio::null()).stderr(said.try_clone()?);
    let family = Family::spawn(&mut command).map_err(|error| {
        let hint = if words[0].contains(' ') { "; there is no shell, so list its arguments apart" } else { "" };
        Miss::from(format!("it cannot be started: {error}{hint}"))
    })?;
    let status = family.wait(cancel)?;
    if status.success() {
        return Ok(());
    }
    let mut ending = Vec::new();
    said.seek(SeekFrom::Start(said.metadata()?.len().saturating_sub(4096)))?;
    said.take(4096).read_to_end(&mut ending)?;
    // A program that fails to post is apt to quote where to.
    let ending = String::from_utf8_lossy(&ending);
    let last = ending.lines().rfind(|line| !line.trim().is_empty()).filter(|line| !line.contains("://"));
    let last = last.map(|line| format!(": {}", line.trim())).unwrap_or_default();
    Err(Miss { why: format!("it ended with {status}{last}"), is_refusal: true })
}

impl From<String> for Miss {
    fn from(why: String) -> Self {
        Self { why, is_refusal: false }
    }
}

impl From<io::Error> for Miss {
    fn from(error: io::Error) -> Self {
        error.to_string().into()
    }
}
