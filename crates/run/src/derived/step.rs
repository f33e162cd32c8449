//! A step that is computed whole.

use tidegate_project::Step;
use tidegate_store::Build;

use super::Results;
use super::program::Program;
use crate::Result;
use crate::intake::Intake;
use crate::job::Job;
use crate::remote::Remote;

pub(crate) fn build(job: &Job, step: &Step) -> Result<Build> {
    let mut program = Program::current(job, step)?;
    program.prepare(job, vec![None])?;
    let mut ledger = (*job.ledger()?).clone();
    ledger.columns = super::declared(job, &program.columns())?;
    ledger.notes.lineage = program.lineage(job)?;
    let drops = job.drop_rules(&job.asset.loading.drop, &ledger.columns, job.bindings)?;
    let report = Build { notices: program.cautions(), ..job.report() };
    let take = |results: &Results, intake: &Intake| match Remote::of(job) {
        Some(remote) => results.take_step(remote, &program, None),
        None => results.take(intake, None, program.rows(job, None)?),
    };
    super::whole(job, ledger, &job.stage(), drops, take, job.wanted.clone(), report)
}
