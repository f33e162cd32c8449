//! An executor's side of a job: its view of the store, and the errands that it does there.

use tidegate_core::{Cancel, Clock, Memory};
use tidegate_python::Workers;
use tidegate_store::{Basis, Bundle, Store, storage_at};

use super::{Duty, Give, Order, Site, received};
use crate::derived::{joined, taken};
use crate::engine::{Batches, Bindings, Engine};
use crate::gate::without_nans;
use crate::{Error, Result, Runner};

pub struct Post {
    site: Site,
    store: Store,
    memory: Memory,
}

impl Post {
    /// Fails unless this process sees the store that the run sees.
    pub fn open(site: Site, memory: Memory) -> Result<Self> {
        let unseen =
            |error: tidegate_store::Error| Error::cluster(format!("an executor cannot open the store: {error}"));
        let storage = storage_at(&site.store, memory.scratch().map_err(Error::compute)?);
        let post = Self { store: Store::open(storage, &site.instance, Clock::system()).map_err(unseen)?, site, memory };
        post.check_awaited()?;
        Ok(post)
    }

    pub fn memory(&self) -> &Memory {
        &self.memory
    }

    pub(crate) fn check_awaited(&self) -> Result<()> {
        if self.store.has(&self.site.mark)? {
            return Ok(());
        }
        let remedy = match self.site.store.is_remote() {
            true => "give every executor the same S3 endpoint as this command",
            false => "mount it at that path on every executor, or keep it in a bucket with `store: s3://…`",
        };
        Err(Error::cluster(format!("an executor does not see the store at {}; {remedy}", self.site.store)))
    }

    /// Does an errand on one part of each of its inputs.
    pub fn perform(
        &self,
        order: &str,
        inputs: Vec<Batches>,
        engine: &dyn Engine,
        cancel: Cancel,
        give: Give,
    ) -> Result<()> {
        let Order { project, variables, as_of, seen, duty } = serde_json::from_str(order).map_err(Error::compute)?;
        if let Some((table, _)) = seen.iter().find(|(table, entry)| self.store.head(table).entry != **entry) {
            return Err(Error::cluster(format!("an executor sees another version of `{table}` than this run does")));
        }
        let project = project.open(self.site.zone, &self.memory)?;
        let (store, python) = (&self.store, &Workers::new(&project.root));
        let runner = Runner { project: &project, store, engine, python, observer: &(), cancel, as_of };
        let (bindings, basis) = (Bindings { variables, as_of, ..Bindings::default() }, Basis::default());
        let job = &runner.job(project.asset(&self.site.asset)?, &bindings, &basis, &[], 0);
        let mut inputs = inputs.into_iter();
        let first = inputs.next().ok_or_else(|| Error::compute("an errand has no input"))?;
        match duty {
            Duty::Read { columns, for_check } => {
                let give = |_: &_, batch| give(if for_check { without_nans(batch)? } else { batch });
                store.scan(&received::<Bundle>(first)?.pieces(), &columns, give).map(drop)
            }
            Duty::Take(duty) => taken::perform(job, self, duty, first, give),
            Duty::Join(duty) => joined::perform(job, duty, first, inputs.next(), give),
        }
    }
}
