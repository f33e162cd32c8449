//! The ML Test Score of Breck, Cai, Nielsen, Salib and Sculley (2017).
//!
//! Invariant: every point names its evidence, and none is given for what Tidegate does unasked.

mod automation;
mod evidence;
mod rubric;

use serde::Serialize;
use tidegate_project::{Declared, SCORE_FILE};
use tidegate_run::{Result, Runner};

use self::evidence::Evidence;
pub use self::evidence::is_regular;
use self::rubric::{AREAS, Earns, Test};

#[derive(Debug, Serialize)]
pub struct Score {
    /// The lowest area's points.
    pub score: f64,
    pub meaning: &'static str,
    pub areas: Vec<Area>,
}

#[derive(Debug, Serialize)]
pub struct Area {
    pub name: &'static str,
    pub points: f64,
    pub tests: Vec<Scored>,
}

#[derive(Debug, Serialize)]
pub struct Scored {
    pub id: &'static str,
    pub name: &'static str,
    pub points: f64,
    pub evidence: Option<String>,
    /// What would earn more, unless it has the full point.
    pub to_earn: Option<String>,
}

pub fn score(runner: &Runner) -> Result<Score> {
    let known = Vec::from_iter(AREAS.iter().flat_map(|(_, tests)| tests).map(|test| test.id));
    let (declared, evidence) = (runner.project.declared_tests(&known)?, Evidence::gather(runner)?);
    let mut areas = Vec::new();
    for (name, tests) in &AREAS {
        let judge = |test: &Test| judge(test, &declared.get(test.id).cloned().unwrap_or_default(), &evidence);
        let tests = Vec::from_iter(tests.iter().map(judge));
        areas.push(Area { name, points: tests.iter().map(|test| test.points).sum(), tests });
    }
    let score = areas.iter().map(|area| area.points).fold(f64::INFINITY, f64::min);
    let meaning = match score {
        ..=0.0 => "closer to research than to production",
        ..=1.0 => "some tests, with room for serious gaps",
        ..=2.0 => "a first pass at production",
        ..=3.0 => "reasonably tested, with more to automate",
        ..=5.0 => "strong enough for critical systems",
        _ => "exceptionally well tested and monitored",
    };
    Ok(Score { score, meaning, areas })
}

fn judge(&Test { id, name, earns }: &Test, declared: &Declared, evidence: &Evidence) -> Scored {
    let found = match earns {
        Earns::Point(look) | Earns::Half(look) => look(evidence),
        Earns::Declared(what) => Err(format!("{what}; then put `{id}: {{ manual: DOCUMENT }}` in {SCORE_FILE}")),
    };
    let scored = |points, evidence, to_earn| Scored { id, name, points, evidence, to_earn };
    let own = declared.automated.as_ref().map(|file| evidence.is_automated(file));
    let point = found.clone().ok().filter(|_| matches!(earns, Earns::Point(_)));
    if let Some(evidence) = point.or(own.clone().and_then(std::result::Result::ok)) {
        return scored(1.0, Some(evidence), None);
    }
    let half =
        declared.manual.as_ref().map(|file| format!("declared: tested by hand, in {file}")).or(found.clone().ok());
    let to_earn = match (own, found) {
        (Some(Err(missing)), _) => missing,
        (_, Err(missing)) if half.is_none() || matches!(earns, Earns::Point(_)) => missing,
        _ => format!("test it with a script or an asset, and put `{id}: {{ automated: FILE }}` in {SCORE_FILE}"),
    };
    scored(if half.is_some() { 0.5 } else { 0.0 }, half, Some(to_earn))
}
