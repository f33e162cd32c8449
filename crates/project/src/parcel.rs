//! As much of a project as another process needs to work on one SQL step or training set.
//!
//! Invariant: it holds the text that was read, not the files as they are now; and of the environment, only what that
//! text names. Nothing of where a source's rows come from is in it.

use std::path::Path;

use serde::{Deserialize, Serialize};
use tidegate_core::{Memory, Zone};

use crate::asset_file::Surroundings;
use crate::problem::{Line, Result};
use crate::sql::Expression;
use crate::{Asset, Env, Keep, Kind, Project, Step, Upsert};

#[derive(Clone, Serialize, Deserialize)]
pub struct Parcel {
    /// The asset, and any feature groups that it joins.
    files: Vec<File>,
    environment: Vec<(String, String)>,
    /// Those of the feature groups.
    tables: Vec<Table>,
}

#[derive(Clone, Serialize, Deserialize)]
struct File {
    name: String,
    path: String,
    text: String,
    is_sql: bool,
}

/// What links and ranks a table's revisions.
#[derive(Clone, Serialize, Deserialize)]
struct Table {
    name: String,
    key: Vec<String>,
    upsert: Option<(Vec<String>, Keep, Option<String>)>,
}

impl Parcel {
    pub fn of(project: &Project, asset: &Asset) -> Result<Self> {
        let (mut assets, mut tables) = (vec![asset], Vec::new());
        for pick in if let Kind::TrainingSet(set) = &asset.kind { &set.features[..] } else { &[] } {
            let group = project.asset(&pick.group.value)?;
            for input in group.inputs() {
                let Asset { name, contract, loading, .. } = project.asset(&input.value.name)?;
                let upsert = loading.upsert.clone().map(|Upsert { order_by, keep, delete_when, .. }| {
                    (order_by, keep, delete_when.map(|sql| sql.text))
                });
                tables.push(Table { name: name.clone(), key: contract.key.clone(), upsert });
            }
            assets.push(group);
        }
        let file = |asset: &&Asset| File {
            name: asset.name.clone(),
            path: asset.file.clone(),
            text: asset.text.to_string(),
            is_sql: matches!(asset.kind, Kind::Step(Step::Sql(_))),
        };
        let environment = assets.iter().flat_map(|asset| project.env.read_for(&asset.text)).collect();
        Ok(Self { files: assets.iter().map(file).collect(), environment, tables })
    }

    pub fn open(&self, zone: Zone, memory: &Memory) -> Result<Project> {
        let mut project =
            Project { zone, memory: memory.clone(), ..Project::detached(Env::new(self.environment.clone())) };
        let around = Surroundings { root: Path::new(""), zone, env: &project.env };
        for Table { name, key, upsert } in self.tables.iter().cloned() {
            let mut table = Asset { name: name.clone(), ..Asset::standalone(&name, "{}", zone, &project.env)? };
            table.contract.key.clone_from(&key);
            if let Some((order_by, keep, delete_when)) = upsert {
                let delete_when = delete_when.map(|text| Expression::parse(&text, Line(0))).transpose()?;
                table.loading.upsert =
                    Some(Upsert { key, order_by, keep, delete_when: delete_when.map(|found| found.sql) });
            }
            project.assets.insert(name, table);
        }
        for File { name, path, text, is_sql } in &self.files {
            let read = if *is_sql { Asset::from_sql } else { Asset::from_yaml };
            project.assets.insert(name.clone(), read(name, path, text, around)?);
        }
        Ok(project)
    }
}
