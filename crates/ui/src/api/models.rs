//! The models, and every version of one.

use serde_json::{Value, json};
use tidegate_project::Problem;
use tidegate_run::{Listed, versions};

use super::Request;
use super::assets::describe;
use crate::error::{Error, Result};

pub(super) fn all(Request { view, .. }: &Request) -> Result<Value> {
    let latest = view.index.latest(&view.store)?;
    let is_model = |name: &String| {
        let declared =
            view.project.assets.get(name).map(|asset| matches!(asset.kind, tidegate_project::Kind::Model(_)));
        declared.unwrap_or_else(|| view.store.head(name).champion.is_some())
    };
    let model = |name: String| {
        let (head, asset) =
            (view.store.head(&name), describe(view, &name, &latest.get(&name).cloned().unwrap_or_default())?);
        Ok(json!({"asset": asset, "metrics": head.metrics, "spread": head.spread}))
    };
    Ok(Value::Array(view.names().into_iter().filter(is_model).map(model).collect::<Result<_>>()?))
}

/// `shown` is the version that was asked for, by default the champion, with all that it was made from.
pub(super) fn one(Request { view, name, asked, .. }: &Request) -> Result<Value> {
    view.need(name)?;
    let listed = versions(&view.store, name)?;
    let shown = listed.iter().find(|listed| asked.version.map_or(listed.champion, |wanted| wanted == listed.version));
    if let (Some(version), None) = (asked.version, shown) {
        return Err(Error::Missing(Problem::new(format!("`{name}` has no version {version}"))));
    }
    let line = |Listed { version, champion, served, card, .. }: &Listed| {
        json!({
            "version": version, "champion": champion, "has_served": !served.is_empty(), "run": card.run,
            "as_of": card.as_of, "metrics": card.metrics, "spread": card.spread,
        })
    };
    Ok(json!({"versions": Vec::from_iter(listed.iter().map(line)), "shown": shown}))
}
