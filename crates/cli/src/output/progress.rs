//! A line for each asset that is being built, on a terminal only.

use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use parking_lot::Mutex;
use tidegate_run::Observer;
use tidegate_store::Build;

use super::Message;

#[derive(Default)]
pub struct Progress {
    bars: MultiProgress,
    running: Mutex<BTreeMap<String, ProgressBar>>,
}

impl Observer for Progress {
    fn started(&self, asset: &str) {
        if let Some(style) = ProgressStyle::with_template("{spinner} {prefix:24} {human_pos:>13} rows  {elapsed}")
            .ok()
            .filter(|_| std::io::stderr().is_terminal())
        {
            let bar = self.bars.add(ProgressBar::no_length().with_style(style).with_prefix(asset.to_owned()));
            bar.enable_steady_tick(Duration::from_millis(120));
            self.running.lock().insert(asset.to_owned(), bar);
        }
    }

    fn progressed(&self, asset: &str, rows: u64) {
        self.running.lock().get(asset).into_iter().for_each(|bar| bar.inc(rows));
    }

    fn retrying(&self, asset: &str, error: &str, wait: tidegate_core::Duration) {
        self.bars.suspend(|| Message::notice(format!("`{asset}` failed, and is tried again in {wait}: {error}")).say());
    }

    fn finished(&self, build: &Build) {
        if let Some(bar) = self.running.lock().remove(&build.name) {
            bar.finish_and_clear();
            self.bars.remove(&bar);
        }
    }
}
