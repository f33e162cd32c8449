//! Float aggregates give the same bits at any thread count and in any order of rows.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch};
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use tidegate_core::{Cancel, Column, Type, Zone, schema_of};
use tidegate_project::sql::TableName;
use tidegate_run::engine::{Bindings, Engine, Table};
use tidegate_sql::DataFusion;

use crate::site::lines;

const AGGREGATES: &str =
    "sum(x), avg(x), var(x), stddev_pop(x), median(x), quantile(x, 0.9), sum(x) filter (where x > 0)";

/// The engine takes its thread count from the pool that it is first used in. Floats print with all their digits.
fn answers(rows: &[(i64, f64)], threads: usize) -> Vec<Vec<String>> {
    let columns = vec![Column::new("shop", Type::Int), Column::new("x", Type::Float)];
    let batch = |rows: &[(i64, f64)]| {
        let shops: ArrayRef = Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.0)));
        let values = Arc::new(Float64Array::from_iter_values(rows.iter().map(|row| row.1)));
        RecordBatch::try_new(schema_of(&columns), vec![shops, values]).unwrap()
    };
    let (engine, table) = (
        DataFusion::new(Zone::UTC, &Default::default()),
        Table::in_memory(columns.clone(), rows.chunks(7000).map(batch).collect()),
    );
    let answer = |query: String| {
        let plan = engine.plan(&query, [(TableName::published("t"), table.clone())].into(), &Bindings::default());
        lines(plan.unwrap().run(None, &Cancel::default()).unwrap()).unwrap()
    };
    let queries = [format!("select {AGGREGATES} from t"), format!("select shop, {AGGREGATES} from t group by shop")];
    rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap().install(|| queries.map(answer).into())
}

#[test]
fn float_aggregates_do_not_depend_on_threads_or_order() {
    let random = &mut ChaCha8Rng::seed_from_u64(1);
    let mut row =
        |_| (random.random_range(0..50), random.random_range(-1.0..1.0) * 10_f64.powi(random.random_range(-8..12)));
    let mut rows: Vec<(i64, f64)> = (0..120_000).map(&mut row).collect();
    let naive = |rows: &[(i64, f64)]| rows.iter().map(|row| row.1).sum::<f64>();
    let (expected, naive_sum) = (answers(&rows, 1), naive(&rows));
    assert_eq!((expected[0].len(), expected[1].len()), (1, 50));
    let sum: f64 = expected[0][0].split(',').next().unwrap().parse().unwrap();
    assert!((sum / naive_sum - 1.0).abs() < 1e-9);
    assert_eq!(answers(&rows, 4), expected);
    rows.shuffle(random);
    assert_ne!(naive(&rows), naive_sum, "these values would not show a sum that depends on order");
    assert_eq!(answers(&rows, 4), expected);
}
