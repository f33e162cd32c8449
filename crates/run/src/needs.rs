//! Which columns of some rows a prediction or a join of features looks at, so that a caller need send no others.
//!
//! Invariant: these columns alone give the added columns, or the error, that all of them would.

use tidegate_core::Column;
use tidegate_project::{Asset, Kind};

use crate::job::column;
use crate::model::PREDICTION;
use crate::{ModelName, Result, Runner};

impl Runner<'_> {
    /// Places in `columns`, for [`Runner::predict`].
    pub fn needs_to_predict(&self, model: &ModelName, columns: &[Column]) -> Result<Vec<usize>> {
        let inputs = self.with_version(model, |_, version| Ok(version.method.inputs.clone()))?;
        let namesakes = columns.iter().map(|column| column.name.as_str()).filter(|name| name.starts_with(PREDICTION));
        Ok(places(columns, inputs.iter().map(|input| input.name.as_str()).collect(), namesakes.collect()))
    }

    /// Places in `columns`, for [`Runner::join_features`].
    pub fn needs_to_join(
        &self,
        features: &[String],
        time: &str,
        columns: &[Column],
        source: &str,
    ) -> Result<Vec<usize>> {
        let asset = Asset::joining(source, source, time, features, self.project)?;
        let Kind::TrainingSet(set) = &asset.kind else { unreachable!("it was made as one") };
        let (mut required, mut heeded) = (vec![time], Vec::new());
        for pick in &set.features {
            let Kind::Features(group) = &self.project.asset(&pick.group.value)?.kind else {
                unreachable!("the project has checked its picks")
            };
            required.extend(group.entity.iter().map(String::as_str));
            // A row that carries the table's key is kept from seeing itself, and a value may not take a column's name.
            heeded.extend(self.project.asset(&group.from.value)?.contract.key.iter().map(String::as_str));
            heeded.extend(group.values.iter().map(|value| value.name.as_str()));
        }
        Ok(places(columns, required, heeded))
    }
}

/// All of them if one that is required is absent, since the error then suggests another.
fn places(columns: &[Column], required: Vec<&str>, heeded: Vec<&str>) -> Vec<usize> {
    let is_whole = required.iter().all(|name| column(columns, name).is_some());
    let named: Vec<&Column> = required.iter().chain(&heeded).filter_map(|name| column(columns, name)).collect();
    (0..columns.len()).filter(|place| !is_whole || named.contains(&&columns[*place])).collect()
}
