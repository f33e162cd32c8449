//! The command line. `docs/commands.md` is generated from it.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};
use tidegate_run::ModelName;

const AFTER_HELP: &str = "\
Exit status: 0 fine, 1 a gate stopped something, 2 the command or project is wrong, 3 a step or the system failed.

To see it work:
  tidegate init shop --example fraud
  tidegate -C shop run";

/// Takes tabular data from raw records to a model, and gates every table before it is published.
#[derive(Parser)]
#[command(name = "tidegate", version, after_help = AFTER_HELP, max_term_width = 100)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub global: Global,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Global options")]
pub struct Global {
    /// Work as if started in this folder
    #[arg(short = 'C', value_name = "DIR", global = true)]
    pub folder: Option<PathBuf>,
    /// Work on this instance; by default the first in tidegate.yaml
    #[arg(long, value_name = "NAME", env = "TIDEGATE_INSTANCE", hide_env_values = true, global = true)]
    pub instance: Option<String>,
    /// Print the result as one JSON document
    #[arg(long, global = true)]
    pub json: bool,
    /// Override a variable of tidegate.yaml
    #[arg(long = "var", value_name = "NAME=VALUE", value_parser = assignment, global = true)]
    pub vars: Vec<(String, String)>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Start a project
    Init {
        /// Where; by default this folder
        dir: Option<PathBuf>,
        /// Start from a worked example
        #[arg(long, value_name = "NAME", value_parser = crate::examples::names())]
        example: Option<String>,
    },
    /// Write a source for a file, with a contract drafted from its rows
    Add {
        file: PathBuf,
        /// The asset's name; by default the file's
        #[arg(long)]
        name: Option<String>,
    },
    /// Build what is stale, gate it and publish it
    Run {
        /// Only these assets and what they need; `orders+` adds all after `orders`, and `+daily` all before `daily`
        assets: Vec<String>,
        #[command(flatten)]
        time: AsOf,
        /// Build the named assets, or with no names all, even if they are fresh
        #[arg(long)]
        force: bool,
    },
    /// Say what a run would build and why, and change nothing
    Status {
        /// Only these assets and what they need; `orders+` adds all after `orders`
        assets: Vec<String>,
        #[command(flatten)]
        time: AsOf,
    },
    /// Read published tables with SQL
    ///
    /// `"orders@3"` is version 3 of `orders`. `rejected.ASSET`, `dropped.ASSET` and `history.ASSET` hold the rows
    /// that are not in a table, and `meta.runs`, `meta.builds`, `meta.checks`, `meta.reviews` and `meta.predictions`
    /// are the records.
    Query {
        sql: String,
        #[arg(long, value_enum)]
        format: Option<Format>,
        /// Read the tables as they were at this time
        #[arg(long, value_name = "TIME")]
        at: Option<String>,
    },
    /// Gate files against a contract; it needs no project and stores nothing
    Check {
        #[arg(required = true)]
        files: Vec<PathBuf>,
        /// An asset's YAML or SQL file, or an ODCS contract; without one, the files need only be readable
        #[arg(long, value_name = "CONTRACT")]
        against: Option<PathBuf>,
        /// Which table of an ODCS contract that has several
        #[arg(long, value_name = "NAME", requires = "against")]
        table: Option<String>,
        #[command(flatten)]
        time: AsOf,
    },
    /// Run the step tests in tests/: given rows in, expected rows out
    Test {
        /// Only the tests whose name, file or asset holds one of these, or those of the assets `+daily` or `orders+`
        names: Vec<String>,
    },
    /// The registry: a model's versions, its champion, and how each was made
    #[command(subcommand)]
    Model(Model),
    /// Use feature groups outside a training set
    #[command(subcommand)]
    Features(Features),
    /// Say what a table, column or feature came from and went into
    Lineage {
        /// An asset, ASSET.COLUMN, or a feature
        name: String,
    },
    /// List past runs and reviews, newest first
    Log {
        /// Only those that did something to this asset, or to one of `+daily` or `orders+`
        asset: Option<String>,
        /// How many to list
        #[arg(long, short = 'n', default_value_t = 20)]
        limit: usize,
    },
    /// Show a run or an asset in full
    Show {
        /// A run's number or an asset's name; by default the last run
        #[arg(value_name = "RUN|ASSET")]
        what: Option<String>,
        /// Print the run as one HTML file that needs nothing else
        #[arg(long)]
        html: bool,
    },
    /// Serve features and predictions over HTTP, and take pushed rows. The default port is 6566
    Serve(crate::commands::serve::Serve),
    /// Serve the web page: the asset graph, runs, stopped batches and models. The default port is 6567
    Ui(crate::commands::ui::Ui),
    /// Compare the rows and distributions of two tables, versions or instances
    ///
    /// `diff orders@3 orders` compares two versions, `diff full_fresh:sales full_stable:sales` one table in two
    /// instances, and `diff full_fresh full_stable` lists the assets that differ between them.
    Diff { a: String, b: String },
    /// Let a stopped batch through; the next run publishes it
    ///
    /// With `--batch` and the name of a rejected batch, this takes the rejection back.
    Accept {
        #[command(flatten)]
        review: Review,
        /// This is the new normal: compare later batches with it
        #[arg(long)]
        rebaseline: bool,
    },
    /// Set a stopped batch aside, so that later batches flow
    Reject(Review),
    /// Exchange contracts as ODCS, and find breaking changes
    #[command(subcommand)]
    Contract(Contract),
    /// Rebuild some of a step's partitions
    Backfill {
        /// The step; with `daily+`, the assets after it catch up too
        asset: String,
        /// A date or time in the first partition
        #[arg(long, value_name = "DATE")]
        from: String,
        /// A date or time in the last partition
        #[arg(long, value_name = "DATE")]
        to: String,
        /// Which code to use; needed if it has changed since they were built
        #[arg(long, value_enum)]
        code: Option<Code>,
        #[command(flatten)]
        time: AsOf,
    },
    /// Keep running, and build the assets at the times that `schedule` gives
    Schedule(crate::commands::schedule::Arguments),
    /// Try the destinations under `alerts`, or see what has been sent to them
    #[command(subcommand)]
    Alerts(crate::commands::alerts::Arguments),
    /// Give the project its ML Test Score, with the evidence for each point and what would earn the rest
    Score,
    /// Move a frozen instance to today's sources
    Refresh {
        #[arg(id = "frozen", value_name = "INSTANCE")]
        instance: String,
        #[command(flatten)]
        time: AsOf,
    },
    /// List, rename or drop the instances that the store holds
    #[command(subcommand)]
    Instance(crate::commands::instance::Command),
    /// Remove a person from every version, instance, prediction log and online store, and keep them out
    Erase(crate::commands::erase::Arguments),
    /// Merge small files; runs also do this as they go
    Compact {
        /// Only these assets; `+daily` and `orders+` work too
        assets: Vec<String>,
    },
    /// Delete the files that no present table, model or version within `retain` needs
    ///
    /// It goes through every instance, unless `--instance` names one.
    Gc {
        /// Only say what would be deleted
        #[arg(long)]
        dry_run: bool,
    },
    /// Start the processes of a cluster, on which SQL steps and feature joins can run
    #[command(subcommand)]
    Cluster(crate::commands::cluster::Cluster),
    /// Read the whole store back and check it for damage
    Verify,
    /// Print the script that completes these commands in a shell
    Completions(crate::commands::editors::Completions),
    /// Write the JSON Schemas by which editors complete the project's YAML
    Schema(crate::commands::editors::Schema),
}

#[derive(Subcommand)]
pub enum Contract {
    /// Print an asset's contract as ODCS 3.1
    Export { asset: String },
    /// Print an ODCS 3 contract as an asset's YAML
    Import {
        file: PathBuf,
        /// Which table of a contract that has several
        #[arg(long, value_name = "NAME")]
        table: Option<String>,
    },
    /// List the changes between two contracts, Avro schemas or Protobuf files; exit 1 if one is breaking
    Diff {
        old: PathBuf,
        new: PathBuf,
        /// Whom to protect: `forward` the readers of the old, `backward` the data written to it, `full` both
        #[arg(long, default_value = "forward")]
        mode: tidegate_contract::Mode,
    },
}

#[derive(Subcommand)]
pub enum Model {
    /// List the versions of a model, or of all
    List { name: Option<String> },
    /// Say what a version was made from: rows, code, settings and libraries
    Show {
        /// By default the champion
        #[arg(value_name = "NAME[@N]")]
        model: ModelName,
        /// Show the version that was champion at this time
        #[arg(long, value_name = "TIME")]
        at: Option<String>,
    },
    /// Make a version the champion; by default the latest
    Promote(Promotion),
    /// Go back to an earlier champion; by default the one before this
    Rollback(Promotion),
    /// Train a version again from its record, and say whether it comes out the same
    Reproduce {
        #[arg(value_name = "NAME[@N]")]
        model: ModelName,
    },
    /// Say which inputs matter overall, or why one row gets its prediction
    Explain {
        #[arg(value_name = "NAME[@N]")]
        model: ModelName,
        /// A SQL condition that picks one row, as in "order_id = 9041"
        #[arg(long, value_name = "CONDITION")]
        row: Option<String>,
        /// The table or version that holds the row; by default the one that the model learned from
        #[arg(long, value_name = "TABLE[@N]", requires = "row")]
        from: Option<String>,
        /// A prediction that was served, by the id in its reply
        #[arg(long, value_name = "ID", conflicts_with = "row")]
        prediction: Option<String>,
    },
    /// Print a file's rows with a `prediction` column added
    Predict {
        #[arg(value_name = "NAME[@N]")]
        model: ModelName,
        file: PathBuf,
        #[arg(long, value_enum)]
        format: Option<Format>,
        #[arg(long, value_enum, hide = true)]
        only: Option<crate::commands::extend::Only>,
    },
}

#[derive(Subcommand)]
pub enum Features {
    /// Look up one entity's values in the online store
    Get(crate::commands::features::Get),
    /// Compare the online store with the offline join, at the same instants
    Verify(crate::commands::features::Verify),
    /// Print a file's rows with features added, as they were known at each row's time
    Join {
        file: PathBuf,
        /// A group, or one value as GROUP.VALUE
        #[arg(long, value_name = "NAME", required = true)]
        features: Vec<String>,
        /// The file's column that holds each row's time
        #[arg(long, value_name = "COLUMN")]
        time: String,
        #[arg(long, value_enum)]
        format: Option<Format>,
        #[arg(long, value_enum, hide = true)]
        only: Option<crate::commands::extend::Only>,
    },
}

#[derive(Args)]
pub struct Promotion {
    #[arg(value_name = "NAME[@N]")]
    pub model: ModelName,
    /// Why, for the record
    #[arg(long, value_name = "TEXT")]
    pub reason: Option<String>,
    #[command(flatten)]
    pub who: Who,
}

#[derive(Args)]
pub struct AsOf {
    /// The run's time, which is `$as_of`; by default now
    #[arg(long, value_name = "TIME")]
    pub as_of: Option<String>,
}

#[derive(Args)]
pub struct Review {
    pub asset: String,
    /// Why, for the record
    #[arg(long, value_name = "TEXT", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub reason: String,
    /// Only this file or partition; by default all that the last gate stopped
    #[arg(long = "batch", value_name = "BATCH")]
    pub batches: Vec<String>,
    #[command(flatten)]
    pub who: Who,
}

#[derive(Args)]
pub struct Who {
    /// Who decides; by default Git's user.email, or else the account's name
    #[arg(long, value_name = "NAME", env = "TIDEGATE_USER", hide_env_values = true)]
    pub by: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Table,
    Csv,
    Json,
    Parquet,
    Arrow,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Code {
    /// Today's code, which restates the past
    Current,
    /// The code that built each partition last, which reproduces it
    Recorded,
}

pub fn assignment(text: &str) -> Result<(String, String), String> {
    text.split_once('=')
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .ok_or_else(|| "write it as NAME=VALUE".to_owned())
}
