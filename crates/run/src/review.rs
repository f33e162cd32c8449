//! `accept` and `reject`: a person's decision on what a gate stopped.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use tidegate_core::Digest;
use tidegate_core::words::{quoted, suggest};
use tidegate_project::{Asset, Kind, Problem, Project};
use tidegate_store::{Decision, Record, Review, Ruling, Stopped};

use crate::model::derivation::Derivations;
use crate::{Result, Runner, git};

/// Decides about the batches that the asset's last gate stopped: those named, or else all. The next run acts on it.
/// Accepting a rejected batch by name takes the rejection back, and the batch faces the gate again. Accepting a
/// group that is not stopped lets champions have its table as the edited steps derive it.
pub fn review(
    runner: &Runner,
    asset: &str,
    decision: Decision,
    batches: &[String],
    reason: &str,
    who: Option<String>,
) -> Result<Review> {
    let (Asset { name: asset, kind, .. }, store) = (runner.project.asset(asset)?, runner.store);
    let (mut head, mut ledger) = ((*store.head(asset)).clone(), (*store.ledger(asset)?).clone());
    let is_named = |_: &Digest, name: &mut String| decision != Decision::Rejected && batches.contains(name);
    let taken_back: BTreeMap<Digest, String> = ledger.notes.set_aside.extract_if(.., is_named).collect();
    if !taken_back.is_empty() {
        ledger.reviews.retain(|part, _| !taken_back.contains_key(part));
        // What was set aside has left no trace to go by, so the asset is built again.
        head.basis.settings = Digest(0);
    }
    let stage = store.stage(asset, &runner.cancel);
    let mut edits = Vec::new();
    if let (Kind::Features(group), Decision::Accepted) = (kind, decision)
        && ledger.notes.stopped.is_empty()
    {
        let mut derivations = Derivations::load(store, asset)?;
        if derivations.accept(runner, &group.from.value) {
            derivations.save(&stage, &mut ledger)?;
            edits.push(format!("the edits to the table `{}`", group.from.value));
        }
    }
    if ledger.notes.stopped.is_empty() && taken_back.is_empty() && edits.is_empty() {
        return Err(Problem::new(format!("no batch of `{asset}` is waiting for a decision"))
            .hint("`tidegate run` shows what a gate stops".to_owned())
            .into());
    }
    let labels = || ledger.notes.stopped.iter().map(|stopped| stopped.batch.as_str());
    if let Some(unknown) = batches
        .iter()
        .find(|batch| labels().chain(taken_back.values().map(String::as_str)).all(|label| label != *batch))
    {
        return Err(Problem::new(format!("`{unknown}` is not a stopped batch of `{asset}`"))
            .hint(suggest(unknown, labels()))
            .into());
    }
    let chosen: Vec<Stopped> =
        ledger.notes.stopped.extract_if(.., |stopped| batches.is_empty() || batches.contains(&stopped.batch)).collect();
    for Stopped { batch, fingerprint, failed, final_check, parts } in &chosen {
        match (decision, final_check) {
            (Decision::Rejected, _) if parts.is_empty() => {
                let message = format!("nothing new can be set aside: {batch} failed {} as it stands", quoted(failed));
                return Err(Problem::new(message)
                    .hint("correct the data or the check, or use `tidegate accept`".to_owned())
                    .into());
            }
            (Decision::Rejected, _) => {
                ledger.reviews.extend(parts.keys().map(|part| (*part, Ruling::Rejected)));
                ledger.notes.set_aside.extend(parts.clone());
            }
            (_, Some(check)) => {
                let message =
                    format!("`{batch}` cannot be accepted: it failed `{check}`, which no decision can put right");
                return Err(Problem::new(message)
                    .hint(format!("correct it, or set it aside with `tidegate reject {asset}`"))
                    .into());
            }
            (_, None) => {
                let earlier = match ledger.reviews.remove(fingerprint) {
                    Some(Ruling::Accepted { checks, .. }) => checks,
                    _ => BTreeSet::new(),
                };
                // Of several batches only the first starts the new baseline; the rest join it.
                let rebaseline = decision == Decision::Rebaselined && *fingerprint == chosen[0].fingerprint;
                ledger.reviews.insert(*fingerprint, Ruling::Accepted { checks: &earlier | failed, rebaseline });
            }
        }
    }
    let who = self::who(runner.project, who);
    let named = |stopped: Stopped| {
        if decision == Decision::Rejected { stopped.parts.into_values().collect() } else { vec![stopped.batch] }
    };
    let batches =
        chosen.into_iter().flat_map(named).chain(taken_back.into_values()).chain(edits).sorted().dedup().collect();
    let review = Review { asset: asset.clone(), decision, batches, who, when: store.now(), reason: reason.to_owned() };
    stage.commit(Record::Review(review.clone()), head, ledger)?;
    Ok(review)
}

/// The person who decides: as they say, or as Git or the system knows them.
pub(crate) fn who(project: &Project, said: Option<String>) -> String {
    let account = || ["USER", "USERNAME", "LOGNAME"].iter().find_map(|name| std::env::var(name).ok());
    said.or_else(|| git::git(&project.root, &["config", "user.email"]))
        .or_else(account)
        .unwrap_or_else(|| "unknown".to_owned())
}
