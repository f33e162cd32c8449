//! One function for each command.

pub mod alerts;
mod check;
pub mod cluster;
mod contract;
mod diff;
pub mod editors;
pub mod erase;
pub mod extend;
pub mod features;
pub mod init;
pub mod instance;
mod lineage;
mod model;
mod query;
mod records;
mod review;
mod run;
pub mod schedule;
mod score;
pub mod serve;
mod test;
pub mod ui;
mod upkeep;

use tidegate_project::{Env, Problem};
use tidegate_store::Decision;

use crate::arguments::{Arguments, Command, Features, Format, Global};
use crate::failure::Result;

pub fn run(Arguments { command, global }: &Arguments) -> Result {
    let env = &Env::of_process();
    let outcome = match command {
        Command::Init { dir, example } => init::init(global, dir.as_deref(), example.as_deref()),
        Command::Add { file, name } => init::add(global, env, file, name.as_deref()),
        Command::Run { assets, time, force } => run::run(global, env, assets, time, *force),
        Command::Status { assets, time } => run::status(global, env, assets, time),
        Command::Backfill { asset, from, to, code, time } => run::backfill(global, env, asset, [from, to], *code, time),
        Command::Query { sql, format, at } => query::query(global, env, sql, *format, at.as_ref()),
        Command::Check { files, against, table, time } => {
            check::check(global, env, files, against.as_deref(), table.as_deref(), time)
        }
        Command::Test { names } => test::test(global, env, names),
        Command::Model(command) => model::run(global, env, command),
        Command::Features(Features::Get(get)) => features::get(global, env, get),
        Command::Features(Features::Verify(verify)) => features::verify(global, env, verify),
        Command::Features(Features::Join { file, features, time, format, only }) => {
            extend::extend(global, env, file, extend::Addition::Features { names: features, time }, *format, *only)
        }
        Command::Lineage { name } => lineage::lineage(global, env, name),
        Command::Log { asset, limit } => records::log(global, env, asset.as_deref(), *limit),
        Command::Show { what, html: false } => records::show(global, env, what.as_deref()),
        Command::Show { what, html: true } => ui::report(global, env, what.as_deref()),
        Command::Serve(arguments) => serve::serve(global, env, arguments),
        Command::Ui(arguments) => ui::ui(global, env, arguments),
        Command::Diff { a, b } => diff::diff(global, env, a, b),
        Command::Accept { review, rebaseline } => {
            review::review(global, env, review, if *rebaseline { Decision::Rebaselined } else { Decision::Accepted })
        }
        Command::Reject(review) => review::review(global, env, review, Decision::Rejected),
        Command::Contract(command) => contract::run(global, env, command),
        Command::Schedule(arguments) => schedule::run(global, env, arguments),
        Command::Alerts(command) => alerts::run(global, env, command),
        Command::Score => score::score(global, env),
        Command::Refresh { instance, time } => run::refresh(global, env, instance, time),
        Command::Instance(command) => instance::run(global, env, command),
        Command::Erase(arguments) => erase::run(global, env, arguments),
        Command::Compact { assets } => upkeep::compact(global, env, assets),
        Command::Gc { dry_run } => upkeep::gc(global, env, *dry_run),
        Command::Cluster(command) => cluster::run(global, command),
        Command::Verify => upkeep::verify(global, env),
        Command::Completions(arguments) => editors::completions(global, arguments),
        Command::Schema(arguments) => editors::schema(global, arguments),
    };
    outcome.map_err(|failure| failure.redacted(env))
}

impl Global {
    fn format(&self, asked: Option<Format>) -> Result<Format> {
        match (asked, self.json) {
            (None | Some(Format::Json), true) => Ok(Format::Json),
            (Some(_), true) => Err(Problem::new("`--json` cannot go with another `--format`").into()),
            (asked, false) => Ok(asked.unwrap_or(Format::Table)),
        }
    }
}
