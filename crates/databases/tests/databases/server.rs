//! One real PostgreSQL on loopback, which the tests share and which ends with them.

use std::fs;
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use postgres::{Client, NoTls};

pub static SERVER: LazyLock<Server> = LazyLock::new(Server::start);

/// Makes an authority, a certificate from it for `localhost`, one that is self-signed, and one with no extensions.
const SET_UP: &str = r#"
set -e
umask 077
"$1/initdb" --no-sync --encoding UTF8 --locale C --username admin data
cd data
openssl ecparam -name prime256v1 -genkey -out server.key
openssl ecparam -name prime256v1 -genkey -out authority.key
openssl req -x509 -key authority.key -subj /CN=authority -out authority.crt
openssl req -x509 -key server.key -subj /CN=self -addext subjectAltName=DNS:localhost -out self.crt
openssl req -new -key server.key -subj /CN=server -out request
echo subjectAltName=DNS:localhost > names
openssl x509 -req -in request -CA authority.crt -CAkey authority.key -set_serial 1 -extfile names -out server.crt
openssl x509 -req -in request -CA authority.crt -CAkey authority.key -set_serial 2 -out bare.crt
printf '%s\n' 'host all admin 127.0.0.1/32 trust' 'host all guarded 127.0.0.1/32 scram-sha-256' \
    'hostnossl all plain 127.0.0.1/32 trust' 'hostssl all secure 127.0.0.1/32 trust' > pg_hba.conf
printf '%s\n' 'ssl = on' 'fsync = off' "listen_addresses = '127.0.0.1'" "unix_socket_directories = ''" \
    "timezone = 'America/Lima'" "datestyle = 'German'" 'extra_float_digits = -3' >> postgresql.conf
"#;

/// A static is never dropped, but its pipe closes however the tests end.
const RUN: &str = r#""$1/postgres" -D data -p "$2" 2> log & read _; kill -QUIT $!; wait; rm -r "$3""#;

pub struct Server {
    pub port: u16,
    /// Holds the certificates.
    pub data: PathBuf,
    _watcher: Child,
}

impl Server {
    fn start() -> Self {
        let (programs, folder) = (programs(), tempfile::tempdir().unwrap().keep());
        let shell = |script| {
            let mut command = Command::new("sh");
            command.args(["-c", script, "sh"]).arg(&programs).current_dir(&folder);
            // PostgreSQL will not run as root.
            if id(&["-u"]) == 0 {
                let (user, group) = (id(&["-u", "nobody"]), id(&["-g", "nobody"]));
                std::os::unix::fs::chown(&folder, Some(user), Some(group)).unwrap();
                command.uid(user).gid(group);
            }
            command
        };
        let set_up = shell(SET_UP).output().unwrap();
        assert!(set_up.status.success(), "cannot set up PostgreSQL: {}", String::from_utf8_lossy(&set_up.stderr));
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let mut run = shell(RUN);
        run.arg(port.to_string()).arg(&folder).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        let server = Self { port, data: folder.join("data"), _watcher: run.process_group(0).spawn().unwrap() };
        wait_until("PostgreSQL starts", || Client::connect(&server.url(), NoTls).is_ok());
        server.run("create user guarded password 'p@ss/w?rd'; create user plain; create user secure");
        server
    }

    pub fn url(&self) -> String {
        format!("postgres://admin@127.0.0.1:{}/postgres?sslmode=disable", self.port)
    }

    /// Returns the connection, which may be left in a transaction.
    pub fn run(&self, sql: &str) -> Client {
        let mut client = Client::connect(&self.url(), NoTls).unwrap();
        client.batch_execute(sql).unwrap();
        client
    }

    pub fn wait_for(&self, condition: &str) {
        wait_until(condition, || self.run("").query_one(&format!("select {condition}"), &[]).unwrap().get(0));
    }

    pub fn configure(&self, name: &str, value: &str) {
        self.run(&format!("alter system set {name} = '{value}'"));
        self.run("select pg_reload_conf()");
        self.wait_for(&format!("current_setting('{name}') = '{value}'"));
    }
}

fn programs() -> PathBuf {
    let on_path: Vec<PathBuf> = std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect();
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let has_server = |folder: &Path| folder.join("initdb").exists() && folder.join("postgres").exists();
    (on_path.into_iter().chain(versions.map(|version| version.path().join("bin"))))
        .find(|folder| has_server(folder))
        .expect("these tests need a PostgreSQL server: run `apt-get install postgresql`, or put `initdb` on PATH")
}

fn id(arguments: &[&str]) -> u32 {
    String::from_utf8(Command::new("id").args(arguments).output().unwrap().stdout).unwrap().trim().parse().unwrap()
}

fn wait_until(what: &str, holds: impl Fn() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < Duration::from_secs(30), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}
