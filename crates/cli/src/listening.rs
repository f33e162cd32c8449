//! What `serve` and `ui` do before and after their routes: bind, say where, and serve until Ctrl-C.

use axum::Router;
use serde_json::json;
use tidegate_core::Cancel;
use tidegate_http::{Listen, Server};
use tidegate_project::Problem;

use crate::arguments::Global;
use crate::failure::{Exit, Failure, Result};
use crate::output;

pub fn bind(global: &Global, listen: &Listen, default_port: u16) -> Result<Server> {
    let listen = Listen { token_file: listen.token_file.as_deref().map(|typed| global.path(typed)), ..*listen };
    Ok(Server::bind(&listen, default_port).map_err(|error| Problem::new(error.to_string()).hint(error.hint()))?)
}

pub fn serve(global: &Global, server: Server, routes: Router, cancel: &Cancel) -> Result {
    let url = server.url();
    output::either(global.json, &json!({"url": url}), |_| format!("listening on {url}"));
    server.run(routes, cancel).map_err(|error| Failure::system(format!("cannot serve: {error}")))?;
    Ok(Exit::Fine)
}
