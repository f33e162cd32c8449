//! Turns a folder of YAML and SQL into a checked [`Project`].
//!
//! Invariant: whatever can be known wrong without data is reported here, at its file and line, before anything runs.

mod alerts;
mod asset;
mod asset_file;
mod contract;
mod engine;
mod env;
mod features;
mod graph;
mod instance;
mod link;
mod loading;
mod model;
mod online;
mod parcel;
mod problem;
mod project;
mod scalar;
mod schedule;
mod schema;
mod score;
mod selection;
mod source;
pub mod sql;
mod step;
mod step_test;
mod store;
mod yaml;

pub use alerts::{Channel, Destination};
pub use asset::{Asset, Kind, Retry};
pub use contract::{Check, ColumnFacts, Contract, Drift, NewColumns, Severity, Test};
pub use engine::Endpoint;
pub use env::Env;
pub use features::{Feature, FeatureGroup, Guideline, Pick, TrainingSet};
pub use instance::{DEFAULT_INSTANCE, Instance, Instances, Sample, Size, SourceColumn};
pub use link::Link;
pub use loading::{Keep, Loading, Partition, Upsert};
pub use model::{CHAMPION, Model, Predictions};
pub use online::Online;
pub use parcel::Parcel;
pub use problem::{Line, Located, Problem, Problems};
pub use project::{Choices, PROJECT_FILE, Project, Vars};
pub use scalar::{Literal, Scalar};
pub use schedule::{Schedule, Scheduled};
pub use schema::{SCHEMAS, schema};
pub use score::{Declared, SCORE_FILE};
pub use selection::Selector;
pub use source::{Database, Gone, Origin, Source};
pub use step::{Function, Step};
pub use step_test::{Row, StepTest};
pub use yaml::{parse_yaml, read_text};
