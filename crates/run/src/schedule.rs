//! Gives each asset its turn once all that it needs has had one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::mpsc;

use tidegate_project::Asset;
use tidegate_store::Build;

/// Planning a long SQL expression recurses deeply.
const STACK: usize = 64 << 20;

pub(crate) enum Turn<'a> {
    /// It was settled on the spot, so a run with nothing to do starts no thread.
    Done(Box<Build>),
    Work(Box<dyn FnOnce() -> Build + Send + 'a>),
}

/// `assets` are upstream first. `turn` is given an asset and the records of those that it needs.
pub(crate) fn each<'a>(
    assets: &[&'a Asset],
    turn: impl Fn(&'a Asset, Vec<&Build>) -> Turn<'a>,
    finished: impl Fn(&Build),
) -> Vec<Build> {
    // Each asset is parallel within itself. A few more than the cores lets one compute while another waits on the disk.
    let most = rayon::current_num_threads() + 2;
    let places: BTreeMap<&str, usize> =
        assets.iter().enumerate().map(|(place, asset)| (asset.name.as_str(), place)).collect();
    let needs: Vec<Vec<usize>> = assets
        .iter()
        .map(|asset| asset.upstream().iter().filter_map(|name| places.get(name.as_str()).copied()).collect())
        .collect();
    let mut readers = vec![Vec::new(); assets.len()];
    needs.iter().enumerate().for_each(|(place, needs)| needs.iter().for_each(|need| readers[*need].push(place)));
    let mut waiting: Vec<usize> = needs.iter().map(Vec::len).collect();
    let mut ready: BTreeSet<usize> = (0..assets.len()).filter(|place| waiting[*place] == 0).collect();
    let mut builds: Vec<Option<Build>> = vec![None; assets.len()];
    let (sender, receiver) = mpsc::channel();
    std::thread::scope(|scope| {
        let mut running = 0;
        while running > 0 || !ready.is_empty() {
            let (place, build) = match (running < most).then(|| ready.pop_first()).flatten() {
                Some(place) => {
                    match turn(assets[place], needs[place].iter().filter_map(|need| builds[*need].as_ref()).collect()) {
                        Turn::Done(build) => (place, *build),
                        Turn::Work(work) => {
                            let sender = sender.clone();
                            let work = move || {
                                sender.send((place, std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)))).ok();
                            };
                            std::thread::Builder::new()
                                .stack_size(STACK)
                                .spawn_scoped(scope, work)
                                .expect("a thread can be started");
                            running += 1;
                            continue;
                        }
                    }
                }
                None => {
                    let (place, outcome) = receiver.recv().expect("a sender is kept here");
                    running -= 1;
                    (place, outcome.unwrap_or_else(|_| crate::turn::crashed(assets[place])))
                }
            };
            finished(&build);
            builds[place] = Some(build);
            for reader in &readers[place] {
                waiting[*reader] -= 1;
                ready.extend((waiting[*reader] == 0).then_some(*reader));
            }
        }
    });
    builds.into_iter().flatten().collect()
}
