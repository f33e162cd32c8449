//! Turns a URL into a connection, with the meanings that libpq gives to `sslmode`.
//!
//! Invariant: every message here is in our own words. Those of the server and the libraries name users, databases and
//! hosts, and a password with a stray `@` or `/` in it ends up in any of them.

use std::error::Error as _;
use std::io;
use std::path::Path;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use tokio::task::JoinHandle;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::tls::{self, Proof};
use crate::Error;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// The silence after which the system starts to ask whether the server is still there.
const KEEPALIVE: Duration = Duration::from_secs(60);

pub struct Server {
    config: Config,
    /// The second, if there is one, is tried when the server or the handshake turns down the first.
    attempts: &'static [SslMode],
    tls: MakeRustlsConnect,
}

impl Server {
    pub fn parse(url: &str, root: &Path) -> Result<Self, Error> {
        let (mut config, mode, roots) = parse_url(url).ok_or_else(|| {
            Error::Settings(
                "`database` is not a PostgreSQL URL that can be read; write it as \
                 `postgres://USER:PASSWORD@HOST:PORT/DATABASE?sslmode=MODE`, with `@`, `/` and `%` in a password as \
                 `%40`, `%2F` and `%25`, and only the options in docs/databases.md"
                    .into(),
            )
        })?;
        let by_system = roots.as_deref() == Some(tls::SYSTEM);
        let (attempts, proof): (&[_], _) = match mode.as_deref() {
            Some("verify-full") => (&[SslMode::Require], Proof::Name),
            None if by_system => (&[SslMode::Require], Proof::Name),
            // Anyone can get a certificate from the system's authorities, so only its name proves anything.
            _ if by_system => return Err(Error::Settings("`sslrootcert=system` needs `sslmode=verify-full`".into())),
            Some("verify-ca") => (&[SslMode::Require], Proof::Issuer),
            Some("require") => (&[SslMode::Require], Proof::IssuerIfKnown),
            Some("prefer") | None => (&[SslMode::Prefer, SslMode::Disable], Proof::IssuerIfKnown),
            Some("allow") => (&[SslMode::Disable, SslMode::Require], Proof::IssuerIfKnown),
            Some("disable") => (&[SslMode::Disable], Proof::None),
            Some(_) => {
                let modes = "`disable`, `allow`, `prefer`, `require`, `verify-ca` or `verify-full`";
                return Err(Error::Settings(format!("`sslmode` must be {modes}")));
            }
        };
        let is_local_socket =
            config.get_hostaddrs().is_empty() && !config.get_hosts().iter().any(|host| matches!(host, Host::Tcp(_)));
        let (attempts, proof) =
            if is_local_socket { (&[SslMode::Disable][..], Proof::None) } else { (attempts, proof) };

        if config.get_connect_timeout().is_none() {
            config.connect_timeout(CONNECT_TIMEOUT);
        }
        if config.get_application_name().is_none() {
            config.application_name("tidegate");
        }
        if config.get_keepalives_idle() == Config::new().get_keepalives_idle() {
            config.keepalives_idle(KEEPALIVE);
        }
        Ok(Self { config, attempts, tls: tls::connector(proof, roots.as_deref(), root)? })
    }

    pub fn tls(&self) -> MakeRustlsConnect {
        self.tls.clone()
    }

    /// The client, and the task that carries its messages.
    pub async fn connect(&self) -> Result<(Client, JoinHandle<Result<(), tokio_postgres::Error>>), Error> {
        // The library's own limit covers reaching each host, but not a server that accepts and then says nothing.
        let each = self.config.get_connect_timeout().copied().unwrap_or(CONNECT_TIMEOUT);
        let limit = each.saturating_mul(self.config.get_hosts().len() as u32);
        let mut first_refusal = None;
        for mode in self.attempts {
            let mut config = self.config.clone();
            match tokio::time::timeout(limit, config.ssl_mode(*mode).connect(self.tls())).await {
                Ok(Ok((client, connection))) => return Ok((client, tokio::spawn(connection))),
                Ok(Err(error)) => {
                    first_refusal.get_or_insert_with(|| explain(&error));
                    if error.code() != Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION) && !is_of_tls(&error) {
                        return Err(explain(&error));
                    }
                }
                Err(_) => break,
            }
        }
        Err(first_refusal.unwrap_or_else(|| {
            let seconds = limit.as_secs();
            Error::Failed(format!("cannot connect to PostgreSQL: no answer in {seconds}s, the URL's `connect_timeout`"))
        }))
    }
}

/// The settings that the library knows, and then `sslmode` and `sslrootcert`, which it does not know in full.
fn parse_url(url: &str) -> Option<(Config, Option<String>, Option<String>)> {
    let (_, rest) = url.split_once("://")?;
    let credentials = rest.find(['@', '/']).filter(|end| rest[*end..].starts_with('@')).map_or(0, |end| end + 1);
    let (credentials, rest) = rest.split_at(credentials);
    let (address, options) = rest.split_once('?').unwrap_or((rest, ""));
    if address.contains('@') {
        return None;
    }
    let (mut mode, mut roots, mut others) = (None, None, Vec::new());
    for option in options.split('&').filter(|option| !option.is_empty()) {
        let (name, value) = option.split_once('=')?;
        let decode = |text| percent_decode_str(text).decode_utf8().ok().map(String::from);
        match decode(name)?.as_str() {
            "sslmode" => mode = Some(decode(value)?),
            "sslrootcert" => roots = Some(decode(value)?),
            _ => others.push(option.replace('@', "%40")),
        }
    }
    let config: Config = format!("postgres://{credentials}{address}?{}", others.join("&")).parse().ok()?;
    (!config.get_hosts().is_empty()).then_some((config, mode, roots))
}

/// The library does not expose the kind of an error but through its words.
fn is_of_tls(error: &tokio_postgres::Error) -> bool {
    error.to_string().contains("TLS")
}

fn explain(error: &tokio_postgres::Error) -> Error {
    let cannot = |why: &str| format!("cannot connect to PostgreSQL: {why}");
    let of_system = error.source().and_then(|cause| cause.downcast_ref::<io::Error>());
    let of_tls = of_system.and_then(|cause| cause.get_ref()?.downcast_ref::<rustls::Error>());
    match (error.code().map(SqlState::code), of_tls, of_system) {
        (Some("28P01"), ..) => Error::Settings(cannot("the user name or the password is wrong")),
        (Some("28000"), ..) => Error::Settings(cannot(
            "the server does not know this user, or does not admit it from this machine with this `sslmode`",
        )),
        (Some("3D000"), ..) => Error::Settings(cannot("the server has no database of that name")),
        (Some("42501"), ..) => Error::Settings(cannot("this user may not connect to that database")),
        (Some("53300"), ..) => Error::Failed(cannot("the server has too many connections")),
        (Some("57P03"), ..) => Error::Failed(cannot("the server is starting or stopping")),
        (Some(code), ..) => {
            Error::Failed(cannot(&format!("the server refused, with SQLSTATE {}", code.escape_default())))
        }
        (_, Some(cause), _) => Error::Settings(cannot(tls::explain(cause))),
        // The system's words say what failed and never to whom.
        (_, _, Some(cause)) => Error::Failed(cannot(&cause.to_string())),
        _ if is_of_tls(error) => Error::Settings(cannot("`sslmode` asks for TLS, and the server does not offer it")),
        _ if error.is_closed() => Error::Failed(cannot("the server closed the connection")),
        _ => Error::Settings(cannot("the URL lacks a password, or the server cannot meet one of its options")),
    }
}
