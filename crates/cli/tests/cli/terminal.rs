//! A shell in an empty folder, with `tidegate` on its path and nothing of the host's environment.
//!
//! Invariant: what it reports does not depend on the folder, the clock or the machine's speed.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::{env, fs};

use chrono::{DateTime, TimeDelta, Utc};
use regex::{Captures, Regex};
use tempfile::TempDir;

static INSTANT: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\d{4}-\d\d-\d\dT[\d:.]+(Z|[+-]\d\d:\d\d)").unwrap());

static MEASURES: LazyLock<[(Regex, &str); 3]> = LazyLock::new(|| {
    [
        (r" *\b\d+\.\d+s\b", " [time]"),
        (r"\b\d[\d.]* (B|[kKMG]B|[KMG]iB)\b", "[size]"),
        (r#""(seconds|peak_memory)":[\d.e-]+"#, r#""$1":0"#),
    ]
    .map(|(pattern, mask)| (Regex::new(pattern).unwrap(), mask))
});

pub struct Terminal {
    home: PathBuf,
    opened: DateTime<Utc>,
    _folder: TempDir,
}

pub struct Printed {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Terminal {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let home = folder.path().canonicalize().unwrap();
        let program = env::var_os("TIDEGATE").unwrap_or_else(|| env!("CARGO_BIN_EXE_tidegate").into());
        fs::create_dir(home.join("project")).unwrap();
        fs::create_dir(home.join("bin")).unwrap();
        let program = fs::canonicalize(program).expect("TIDEGATE must be the path of the program");
        std::os::unix::fs::symlink(program, home.join("bin/tidegate")).unwrap();
        Self { home, opened: Utc::now(), _folder: folder }
    }

    pub fn write(&self, file: &str, content: &str) {
        let path = self.home.join("project").join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub fn run(&self, command: &str) -> Printed {
        let output = Command::new("sh")
            .args(["-c", command])
            .current_dir(self.home.join("project"))
            .env_clear()
            .env("PATH", format!("{}/bin:/usr/bin:/bin", self.home.display()))
            .env("HOME", &self.home)
            .env("USER", "tester")
            // Far from UTC by an odd amount, so that any use of the host's zone shows.
            .env("TZ", "Pacific/Chatham")
            .envs(env::var_os("TIDEGATE_PYTHON").map(|python| ("TIDEGATE_PYTHON", python)))
            .stdin(Stdio::null())
            .output()
            .unwrap();
        let status = output.status.code().unwrap_or(-1);
        Printed { status, stdout: self.steady(&output.stdout), stderr: self.steady(&output.stderr) }
    }

    /// Masks only the instants since the terminal was opened, so that those in the data stay as they are.
    fn steady(&self, printed: &[u8]) -> String {
        let text = String::from_utf8_lossy(printed).replace(&format!("{}/project", self.home.display()), "[project]");
        let session = self.opened - TimeDelta::seconds(1)..=Utc::now();
        let text = INSTANT.replace_all(&text, |found: &Captures| match found[0].parse::<DateTime<Utc>>() {
            Ok(instant) if session.contains(&instant) => "[now]".to_owned(),
            _ => found[0].to_owned(),
        });
        MEASURES.iter().fold(text.into_owned(), |text, (pattern, mask)| pattern.replace_all(&text, *mask).into_owned())
    }
}
