//! A SQL step that is computed whole.

use tidegate_project::sql::Query;
use tidegate_store::Build;

use crate::engine::{Bindings, Plan};
use crate::job::Job;
use crate::private::Lineage;
use crate::{Result, tables};

pub(crate) fn build(job: &Job, query: &Query) -> Result<Build> {
    let plan = plan(job, query, job.bindings)?;
    let mut ledger = (*job.ledger()?).clone();
    (ledger.columns, ledger.notes.lineage) = (super::declared(job, plan.columns())?, lineage(&*plan));
    let drops = job.drop_rules(&job.asset.loading.drop, &ledger.columns, job.bindings)?;
    let report = Build { notices: plan.cautions(), ..job.report() };
    super::whole(job, ledger, &job.stage(), drops, plan.run(None, &job.cancel)?, job.wanted.clone(), report)
}

pub(super) fn plan(job: &Job, query: &Query, bindings: &Bindings) -> Result<Box<dyn Plan>> {
    let tables = tables::resolve(job.store, query, None)?;
    job.engine.plan(&query.sql.text, tables, bindings).map_err(|error| job.locate(error, &query.sql))
}

pub(super) fn lineage(plan: &dyn Plan) -> Lineage {
    plan.columns()
        .iter()
        .map(|column| column.name.clone())
        .zip(plan.lineage())
        .filter(|(_, origins)| !origins.is_empty())
        .collect()
}
