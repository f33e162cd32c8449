//! `engine`: whether SQL steps and feature joins run here or on a cluster.

use std::fmt;

use crate::Env;
use crate::problem::Result;
use crate::yaml::Node;

/// Where a cluster's scheduler listens.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    /// An IPv6 address is in brackets.
    pub host: String,
    pub port: u16,
}

impl Endpoint {
    /// None for `local`, or if it names a variable that is not set, which only a command that runs nothing lets pass.
    pub(crate) fn read(node: &Node, env: &Env) -> Result<Option<Self>> {
        let text = node.in_use(env)?.text()?;
        if text == "local" || env.is_missing_from(&text) {
            return Ok(None);
        }
        let found = text.starts_with("ballista://").then(|| text.parse().ok()).flatten();
        found.map(Some).ok_or_else(|| node.line.problem("`engine` must be `local` or `ballista://HOST:PORT`"))
    }
}

impl std::str::FromStr for Endpoint {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_name = |host: &str| host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte));
        let is_host = |host: &str| match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
            Some(address) => address.parse::<std::net::Ipv6Addr>().is_ok(),
            None => !host.is_empty() && is_name(host),
        };
        let parts = text.strip_prefix("ballista://").unwrap_or(text).trim_end_matches('/').rsplit_once(':');
        match parts.map(|(host, port)| (host, port.parse())) {
            Some((host, Ok(port @ 1..))) if is_host(host) => Ok(Self { host: host.to_owned(), port }),
            _ => Err("expected HOST:PORT, as in `10.0.0.5:50050`"),
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}
