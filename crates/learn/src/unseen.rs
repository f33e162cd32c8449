//! Picks the rows on which an earlier model can be judged fairly.

use arrow::array::{BooleanBufferBuilder, RecordBatch};
use arrow::compute::cast;
use rayon::prelude::*;
use tidegate_core::settings::SplitBy;
use tidegate_overflow::{Held, Holder, KEY_BITS, Sorter, total_rows};
use tidegate_profile::fingerprint::key_hashes;

use crate::columns::{select, shape};
use crate::split::{divider, filter};
use crate::{Error, Limits, Recipe};

/// The bits of a word below its hash. They count the rows that are asked about from one, and are zero for a train row.
const NUMBER: u128 = u128::MAX >> KEY_BITS;

/// Those of `rows` that a model made by `recipe` from `its_table` did not train on, nor on their group if it split by
/// groups. Rows are matched by key, or else by those of the recipe's columns that `rows` have. `its_table` has the
/// columns that [`crate::split`] was given.
pub fn unseen(
    recipe: &Recipe,
    its_table: &[Held],
    rows: &[Held],
    (memory, cancel): Limits,
) -> Result<Vec<Held>, Error> {
    let Some(first) = rows.first().filter(|_| total_rows(its_table) > 0).map(shape) else { return Ok(rows.to_vec()) };
    let has = |name: &String| first.column_by_name(name).is_some();
    let (mut identity, mut identities) = (recipe.learned_from(), Vec::new());
    match &recipe.split.by {
        SplitBy::Key => {}
        SplitBy::Time(name) => identity.push(name.clone()),
        SplitBy::Group(names) => {
            identity.extend(names.clone());
            identities.push(names.clone());
        }
    }
    identity.retain(|name| has(name) || *name == recipe.label);
    identities.push(if !recipe.key.is_empty() && recipe.key.iter().all(has) { recipe.key.clone() } else { identity });

    let starts = Vec::from_iter(rows.iter().scan(0, |end, batch| Some(std::mem::replace(end, *end + batch.rows()))));
    let (divide, mut is_new) = (divider(recipe, its_table)?, BooleanBufferBuilder::new(total_rows(rows)));
    is_new.append_n(total_rows(rows), true);
    for names in identities {
        // A hash depends on the type, and a column's type may have changed since.
        let (now, words) = (select(&first, &names)?, Sorter::new(memory));
        let hashes = |batch: &RecordBatch| {
            cancel.check()?;
            let columns = select(batch, &names)?.into_iter().zip(&now).map(|(was, now)| cast(&was, now.data_type()));
            let hashes = key_hashes(&columns.collect::<Result<Vec<_>, _>>()?);
            Ok::<_, Error>(hashes.into_iter().map(|hash| hash.0 & !NUMBER))
        };
        its_table.par_iter().try_for_each(|batch| {
            let batch = batch.read()?;
            let trained = filter(&batch, !&divide(&batch)?)?;
            Ok::<_, Error>(words.add(hashes(&trained)?.collect())?)
        })?;
        rows.par_iter().zip(&starts).try_for_each(|(batch, start)| {
            let numbered = hashes(&batch.only(&names)?)?.zip(*start as u128 + 1..);
            Ok::<_, Error>(words.add(numbered.map(|(hash, number)| hash | number).collect())?)
        })?;
        let mut trained = None;
        for word in words.finish() {
            let word = word?;
            match word & NUMBER {
                0 => trained = Some(word),
                number if trained == Some(word & !NUMBER) => is_new.set_bit(number as usize - 1, false),
                _ => {}
            }
        }
    }
    let (is_new, holder) = (is_new.finish(), Holder::new(memory));
    let keep =
        |(batch, start): (&Held, usize)| Ok(holder.hold(filter(&batch.read()?, is_new.slice(start, batch.rows()))?)?);
    let kept = rows.par_iter().zip(starts).map(keep).collect::<Result<Vec<_>, Error>>()?;
    Ok(kept.into_iter().filter(|batch| batch.rows() > 0).collect())
}
