//! A real Redis on loopback, for as long as a test needs it.

use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use tempfile::TempDir;

use crate::site::SECRET;

pub struct Redis {
    port: u16,
    folder: TempDir,
    server: Option<Child>,
}

impl Redis {
    pub fn new() -> Self {
        let mut redis = Self { port: 0, folder: TempDir::new().unwrap(), server: None };
        // Another process may take a port between its being found free and being used.
        for _ in 0..20 {
            redis.port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
            if redis.try_start() {
                return redis;
            }
        }
        panic!("redis-server does not start");
    }

    /// With the password written out.
    pub fn setting(&self) -> String {
        format!("online: redis://:{SECRET}@127.0.0.1:{}", self.port)
    }

    /// It has what it had at the last `save`.
    pub fn start(&mut self) {
        assert!((0..20).any(|_| self.try_start()), "redis-server does not start again");
    }

    fn try_start(&mut self) -> bool {
        let log = self.folder.path().join("log");
        std::fs::write(&log, "").unwrap();
        let mut command = Command::new("redis-server");
        command.args(["--bind", "127.0.0.1", "--save", "", "--requirepass", SECRET, "--port", &self.port.to_string()]);
        let server = self.server.insert(
            command.arg("--logfile").arg(&log).current_dir(&self.folder).stdout(Stdio::null()).spawn().unwrap(),
        );
        while server.try_wait().unwrap().is_none() {
            if std::fs::read_to_string(&log).unwrap().contains("Ready to accept connections") {
                return true;
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        false
    }

    pub fn kill(&mut self) {
        if let Some(mut server) = self.server.take() {
            server.kill().unwrap();
            server.wait().unwrap();
        }
    }

    pub fn ask(&self, words: &[&str]) -> String {
        let mut command = Command::new("redis-cli");
        command.env("REDISCLI_AUTH", SECRET).args(["-h", "127.0.0.1", "-p", &self.port.to_string()]).args(words);
        String::from_utf8_lossy(&command.output().unwrap().stdout).trim().to_owned()
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        self.kill();
    }
}
