//! A model asset: trained, measured, gated on its metrics, set against the champion, and stored.

mod assembly;
mod contest;
mod definition;
pub(crate) mod derivation;
pub(crate) mod registry;
mod scoring;
mod version;

use std::collections::{BTreeMap, BTreeSet};

use tidegate_core::settings::{Split, SplitBy};
use tidegate_core::words::quoted;
use tidegate_core::{Column, Digest, Moments};
use tidegate_learn::{Recipe, Sides};
use tidegate_overflow::total_rows;
use tidegate_project::sql::Sql;
use tidegate_project::{Kind, Model, Problem, Test};
use tidegate_store::{Attached, Build, Checked, Head, Ledger};

pub(crate) use self::assembly::{Assembly, Lookup};
pub use self::contest::Contest;
pub(crate) use self::definition::{Definition, Retired, as_built, retired};
pub(crate) use self::scoring::Scoring;
pub use self::version::{Card, Metrics};
use self::version::{Fitted, Guideline, Method, Snapshot};
pub(crate) use self::version::{PREDICTION, Version, widened};
use crate::decide::Reason;
use crate::gate::{Gate, measured, refusal};
use crate::instance::reuse;
use crate::job::{Job, need, need_all};
use crate::private::private_columns;
use crate::publish::{publish_other, stop};
use crate::served::drift;
use crate::{Error, Result, git, lineage};

const LOCK_FILES: [&str; 6] = ["uv.lock", "poetry.lock", "pdm.lock", "Pipfile.lock", "pylock.toml", "requirements.txt"];

/// With `only_checks`, the published model faces its new checks and is not trained again.
pub(crate) fn build(job: &Job, model: &Model, only_checks: bool) -> Result<Build> {
    let (mut ledger, stage, no_columns) = ((*job.ledger()?).clone(), job.stage(), BTreeSet::new());
    let mut gate = Gate::new(job, &[], &no_columns, &ledger)?;
    let table = job.store.ledger(&model.from.value)?;
    let (recipe, mut head, mut report) = (recipe(job, model, &table.columns)?, (*job.head).clone(), job.report());
    report.notices = drift::notices(job.project, job.store, &job.asset.name);
    if only_checks {
        gate.conclude(&job.asset.name, head.fingerprint, Default::default(), check_metrics(job, &head.metrics)?);
        return publish_other(job, &stage, gate, ledger, head, report);
    }
    let champion = head.champion.map(|number| Version::load(job.store, &job.asset.name, Some(number))).transpose()?;
    let (mut version, sides) = match train(job, model, recipe, &table, champion.as_ref(), &mut report) {
        Err(Error::Unlearnable { check, problem }) => {
            gate.conclude(
                &model.from.value,
                Digest(0),
                Default::default(),
                vec![refusal(check, "rows that a model can learn from", problem, None)],
            );
            return stop(job, &stage, gate, report);
        }
        other => other?,
    };
    let (card, fitted) = (&version.card, version.fitted.bytes()?);
    // A pickle's bytes can differ between two fits of one model, so a Python model is known by how it was made.
    let made =
        version.method.script.as_ref().map_or(Digest::of_bytes(&fitted), |script| {
            Digest::of(&(script.code, &job.wanted.variables, &card.libraries))
        });
    (head.fingerprint, head.metrics) =
        (Digest::of(&(made, &card.settings, card.data[0].fingerprint, &card.by_seed)), card.metrics.clone());
    (report.rows_in, report.seeds) = (card.train_rows + card.test_rows, card.settings.seeds.clone());
    report.notices.extend(card.warnings.clone());
    (report.metrics, report.spread, head.spread) = (card.metrics.clone(), card.spread.clone(), card.spread.clone());
    if !gate.conclude(&job.asset.name, head.fingerprint, Default::default(), check_metrics(job, &head.metrics)?) {
        return stop(job, &stage, gate, report);
    }

    let is_new = job.head.version == 0 || head.fingerprint != job.head.fingerprint;
    version.number = job.head.version + u64::from(is_new);
    // A version that has lost, or been rolled back, gets another chance only if the rules have changed.
    let rival = champion.as_ref().filter(|champion| {
        champion.number != version.number && (is_new || job.because(|reason| *reason == Reason::Settings))
    });
    version.card.contest =
        rival.map(|champion| contest::hold(job, champion, &version, &sides, &model.promote_if)).transpose()?;
    if version.card.contest.as_ref().map_or(champion.is_none(), |contest| contest.promoted) {
        crown(&mut head, &mut ledger, &version)?;
    }
    report.promotion = version.card.contest.as_ref().map(|contest| contest.verdict.clone());
    if is_new {
        stage.attach(&mut ledger, Attached::Model, &fitted)?;
        stage.attach(
            &mut ledger,
            Attached::Card,
            &serde_json::to_vec(&(&version.card, &version.method)).map_err(Error::compute)?,
        )?;
    }
    let origins = version
        .card
        .settings
        .inputs
        .iter()
        .chain([&version.card.settings.label])
        .map(|input| (model.from.value.clone(), input.clone()));
    ledger.notes.lineage = BTreeMap::from([(PREDICTION.to_owned(), origins.collect())]);
    publish_other(job, &stage, gate, ledger, head, report)
}

/// What is built from a model follows its champion, and not its latest version. It goes by what was fitted, since one
/// number means different models in different instances.
fn crown(head: &mut Head, ledger: &mut Ledger, version: &Version) -> Result<()> {
    ledger.notes.champions.extend(head.champion.replace(version.number));
    let Method { inputs, script, .. } = &version.method;
    let code = script.as_ref().map(|script| script.code);
    head.content.table = Digest::of(&(Digest::of_bytes(&version.fitted.bytes()?), inputs, code));
    Ok(())
}

fn train(
    job: &Job,
    model: &Model,
    recipe: Recipe,
    table: &Ledger,
    champion: Option<&Version>,
    report: &mut Build,
) -> Result<(Version, Sides)> {
    let rows = version::read(job, table, &recipe, &Vec::from_iter(champion.map(|champion| &champion.card.settings)))?;
    let sides = tidegate_learn::split(&recipe, rows, job.limits())?;
    let inputs = need_all(&table.columns, &recipe.inputs, "inputs", &model.from.value)?;
    let assembly = Assembly::of(job, job.project.asset(&model.from.value)?, &inputs)?;
    let typical = tidegate_learn::typical(&recipe, &sides, drift::TYPICAL_ROWS)?;
    let method = Method {
        baseline: drift::baseline(&inputs, &assembly.private, &typical)?,
        assembly,
        inputs,
        script: model.function.as_ref().map(|function| function.script.clone()),
        variables: job.recorded_variables(),
    };
    let twin = reuse::twin(job).and_then(|twin| {
        let version = Version::load(&twin, &job.asset.name, Some(twin.head(&job.asset.name).version)).ok()?;
        report.reused = Some(twin.instance().to_owned());
        Some((version.fitted, version.card.by_seed))
    });
    let (fitted, by_seed) = twin.map_or_else(|| fit_all(job, &method, &recipe, &sides), Ok)?;
    let moments = |name: &String| {
        let mut moments = Moments::default();
        by_seed.iter().filter_map(|metrics| metrics.get(name)).for_each(|value| moments.add(*value));
        (name.clone(), moments)
    };
    let moments: Vec<(String, Moments)> = by_seed[0].keys().map(moments).collect();
    let (root, git_commit) = (&job.project.root, git::commit(&job.project.root));
    let used = recipe.inputs.iter().chain([&recipe.label]).map(|name| (model.from.value.clone(), name.clone()));
    let card = Card {
        task: sides.task,
        metrics: moments
            .iter()
            .map(|(name, moments)| (name.clone(), moments.sum.value() / moments.count as f64))
            .collect(),
        spread: moments
            .iter()
            .filter_map(|(name, moments)| Some((name.clone(), moments.variance(1)?.sqrt())))
            .collect(),
        train_rows: total_rows(&sides.train) as u64,
        test_rows: total_rows(&sides.test) as u64,
        data: snapshots(job, model)?,
        made_from: lineage::ancestry(job.store, used)?
            .iter()
            .map(|(asset, column)| format!("{asset}.{column}"))
            .collect(),
        guideline: guideline(job, model)?,
        code: Digest::of(&(job.wanted.code, job.wanted.settings)),
        file: job.asset.file.clone(),
        git_dirty: git_commit.as_ref().and_then(|_| git::is_dirty(root)),
        lock_files: LOCK_FILES
            .iter()
            .filter_map(|name| Some(((*name).to_owned(), Digest::of_bytes(&std::fs::read(root.join(name)).ok()?))))
            .collect(),
        platform: platform(),
        run: job.run,
        trained: job.store.now().to_string(),
        as_of: job.bindings.as_of.to_string(),
        warnings: tidegate_learn::leaks(&recipe, &sides)?,
        contest: None,
        settings: recipe,
        by_seed,
        git_commit,
        libraries: libraries(job),
    };
    Ok((Version { number: 0, card, method, fitted }, sides))
}

/// The first seed's model, and every seed's metrics.
fn fit_all(job: &Job, method: &Method, recipe: &Recipe, sides: &Sides) -> Result<(Fitted, Vec<Metrics>)> {
    let fit = |seed: u64| {
        let fitted = method.fit(job, recipe, sides, seed)?;
        let predict = |rows: &[_]| Ok(method.predict(job, &fitted, sides.task, rows)?);
        let metrics = tidegate_learn::measure(recipe, sides.task, &sides.test, &predict, job.limits())?;
        Ok::<_, Error>((fitted, metrics))
    };
    let (shipped, first) = fit(recipe.seeds[0])?;
    let others = recipe.seeds[1..].iter().map(|seed| Ok(fit(*seed)?.1));
    Ok((shipped, std::iter::once(Ok(first)).chain(others).collect::<Result<_>>()?))
}

/// Tidegate's version, and those of the libraries that a Python model has just been fitted on.
fn libraries(job: &Job) -> BTreeMap<String, String> {
    let python = job.libraries.lock().as_ref().map(|libraries| libraries.versions.clone()).unwrap_or_default();
    python.into_iter().chain([("tidegate".to_owned(), env!("CARGO_PKG_VERSION").to_owned())]).collect()
}

fn platform() -> String {
    format!("{}-{}", std::env::consts::ARCH, std::env::consts::OS)
}

fn snapshots(job: &Job, model: &Model) -> Result<Vec<Snapshot>> {
    let snapshot = |asset: &&tidegate_project::Asset| {
        let head = job.store.head(&asset.name);
        Snapshot {
            asset: asset.name.clone(),
            version: head.version,
            fingerprint: head.fingerprint,
            rows: head.rows,
            code: Digest::of(&(head.basis.code, head.basis.settings)),
        }
    };
    Ok(job.project.select(std::slice::from_ref(&model.from.value))?.iter().rev().map(snapshot).collect())
}

/// That of the nearest training set that has one.
fn guideline(job: &Job, model: &Model) -> Result<Option<Guideline>> {
    let found = job.project.select(std::slice::from_ref(&model.from.value))?.into_iter().rev().find_map(|asset| {
        match &asset.kind {
            Kind::TrainingSet(set) => set.guideline.as_ref().map(|guideline| Guideline {
                asset: asset.name.clone(),
                digest: guideline.digest,
                text: guideline.text.clone(),
            }),
            _ => None,
        }
    });
    Ok(found)
}

fn recipe(job: &Job, model: &Model, columns: &[Column]) -> Result<Recipe> {
    let table = job.project.asset(&model.from.value)?;
    let one = |name: &String, setting| Ok::<_, Error>(need(columns, name, setting, &table.name)?.name.clone());
    let all = |names, setting| {
        Ok::<Vec<_>, Error>(
            need_all(columns, names, setting, &table.name)?.into_iter().map(|column| column.name).collect(),
        )
    };
    let by = match &model.split.by {
        SplitBy::Key => SplitBy::Key,
        SplitBy::Time(name) => SplitBy::Time(one(name, "split")?),
        SplitBy::Group(names) => SplitBy::Group(all(names, "split")?),
    };
    let recipe = Recipe {
        label: one(&model.label, "label")?,
        inputs: all(&model.inputs, "inputs")?,
        key: all(&table.contract.key, "key")?,
        split: Split { test: model.split.test, by },
        threshold: model.threshold,
        weight: model.weight.as_ref().map(|name| one(name, "weight")).transpose()?,
        algorithm: model.algorithm.clone(),
        resample: model.resample,
        seeds: model.seeds.clone(),
    };
    let (private, allowed) = (private_columns(job.project, job.store, table)?, all(&model.allow_pii, "allow_pii")?);
    let barred: Vec<&String> =
        recipe.inputs.iter().filter(|input| private.contains(*input) && !allowed.contains(input)).collect();
    if barred.is_empty() {
        return Ok(recipe);
    }
    let hint =
        "take it out of `inputs`, list it under `allow_pii`, or if it gives nothing away, set `pii: false` on it"
            .to_owned();
    Err(Problem::new(format!("the input {} is `pii`, or is made from a column that is", quoted(barred)))
        .hint(hint)
        .into())
}

fn check_metrics(job: &Job, metrics: &Metrics) -> Result<Vec<Checked>> {
    let ((columns, row), mut checks) = (contest::as_row(metrics, &Metrics::new())?, Vec::new());
    for check in &job.asset.contract.checks {
        let Test::Measure { expect, observed, .. } = &check.test else { continue };
        let value = job.formula(&Sql { text: observed.clone(), ..expect.clone() }, &columns)?.evaluate(&row)?;
        checks.push(measured(check, &job.formula(expect, &columns)?.evaluate(&row)?, Some(&value)));
    }
    Ok(checks)
}
