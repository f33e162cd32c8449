//! Where a server listens, and the token that it asks for.
//!
//! Invariant: no address beyond loopback is bound without a token.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;

const VARIABLE: &str = "TIDEGATE_TOKEN";
const SHORTEST_TOKEN: usize = 16;

#[derive(clap::Args)]
pub struct Listen {
    /// The address to listen on. Any but loopback needs a token, in TIDEGATE_TOKEN or --token-file
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1", value_parser = address)]
    pub host: IpAddr,
    /// The port to listen on; 0 picks a free one
    #[arg(long)]
    pub port: Option<u16>,
    /// A file with the token that every request must bring
    #[arg(long, value_name = "FILE")]
    pub token_file: Option<PathBuf>,
}

/// Each is the user's to put right.
#[derive(Debug, thiserror::Error)]
pub enum ListenError {
    #[error("other machines can reach {0}, so listening there needs a token")]
    NoToken(IpAddr),
    #[error("the token must be at least {SHORTEST_TOKEN} characters of printable ASCII, with no spaces")]
    WeakToken,
    #[error("cannot read the token in {}: {source}", path.display())]
    Unreadable { path: PathBuf, source: io::Error },
    #[error("cannot listen on {address}: {source}")]
    Unavailable { address: SocketAddr, source: io::Error },
}

impl ListenError {
    pub fn hint(&self) -> Option<String> {
        match self {
            Self::NoToken(_) | Self::WeakToken => {
                Some(format!("put the output of `openssl rand -hex 24` in {VARIABLE}, or in a `--token-file`"))
            }
            Self::Unavailable { source, .. } if source.kind() == io::ErrorKind::AddrInUse => {
                Some("choose another with `--port`; `--port 0` picks a free one".to_owned())
            }
            _ => None,
        }
    }
}

impl Listen {
    pub(crate) fn token(&self) -> Result<Option<String>, ListenError> {
        let read = |path: &PathBuf| {
            std::fs::read_to_string(path).map_err(|source| ListenError::Unreadable { path: path.clone(), source })
        };
        let from_file = self.token_file.as_ref().map(read).transpose()?;
        let token = from_file.or_else(|| Some(std::env::var_os(VARIABLE)?.to_string_lossy().into_owned()));
        match token.as_deref().map(str::trim) {
            None if self.host.is_loopback() => Ok(None),
            None => Err(ListenError::NoToken(self.host)),
            Some(token) if token.len() >= SHORTEST_TOKEN && token.bytes().all(|byte| byte.is_ascii_graphic()) => {
                Ok(Some(token.to_owned()))
            }
            Some(_) => Err(ListenError::WeakToken),
        }
    }
}

fn address(text: &str) -> Result<IpAddr, &'static str> {
    match text {
        "localhost" => Ok(Ipv4Addr::LOCALHOST.into()),
        _ => text.parse().map_err(|_| "write an IP address, such as 127.0.0.1 or 0.0.0.0"),
    }
}
