//! `online`: where the online store is kept.

use std::fmt;

use crate::Env;
use crate::problem::Result;
use crate::yaml::Node;

#[derive(Clone, PartialEq)]
pub enum Online {
    Embedded,
    /// Its URL, which may hold a password.
    Redis(String),
}

impl Online {
    /// None if it names a variable that is not set, which only a command that does not need it lets pass.
    pub(crate) fn read(node: &Node, env: &Env) -> Result<Option<Self>> {
        let text = node.in_use(env)?.text()?;
        match text.split_once("://").map(|(scheme, _)| scheme) {
            _ if env.is_missing_from(&text) => Ok(None),
            None if text == "embedded" => Ok(Some(Self::Embedded)),
            Some("redis" | "redis+unix") => Ok(Some(Self::Redis(text))),
            Some("rediss") => Err(node
                .line
                .problem("`online` cannot reach Redis over TLS")
                .hint("use `redis://` on a private network, or through a tunnel".to_owned())),
            _ => Err(node.line.problem("`online` must be `embedded` or a URL that starts with `redis://`")),
        }
    }
}

impl fmt::Debug for Online {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Embedded { "Embedded" } else { "Redis" })
    }
}
