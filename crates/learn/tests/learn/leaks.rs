//! An input that gives the label away is named, and no other.

use super::*;

fn leaking(all: &RecordBatch) -> Vec<String> {
    let names: Vec<&str> = all.schema_ref().fields().iter().map(|field| field.name().as_str()).collect();
    let recipe = Recipe { algorithm: None, ..recipe(&names[1..]) };
    let sentences = tidegate_learn::leaks(&recipe, &split(&recipe, from_ref(all)).unwrap()).unwrap();
    assert!(sentences.iter().all(|sentence| !sentence.contains("secret")));
    sentences.iter().map(|sentence| sentence.split('`').nth(1).unwrap().to_owned()).collect()
}

#[test]
fn leaks_of_every_shape_are_found_however_rare_the_class() {
    for (rows, share) in [(600, 0.4), (15_000, 0.003)] {
        let mut random = ChaCha8Rng::seed_from_u64(3);
        let drawn: Vec<(bool, f64)> = (0..rows).map(|_| (random.random_bool(share), random.random())).collect();
        let each = || drawn.iter().copied();
        let all = table([
            ("y", bools(each().map(|(y, _)| y))),
            ("id", ints(0..rows)),
            ("code", texts((0..rows).map(|row| Some(format!("secret {row}"))))),
            ("honest", floats(each().map(|(y, u)| u + 0.5 * f64::from(y)))),
            ("number", floats(each().map(|(y, u)| u + f64::from(y)))),
            ("flag", bools(each().map(|(y, _)| y))),
            ("middle", floats(each().map(|(y, u)| if y { u } else { 3.0 * (u - 0.5).signum() + u }))),
            ("status", texts(each().map(|(y, _)| Some(if y { "secret" } else { "open" })))),
            ("refund", floats(each().map(|(y, u)| y.then_some(u)))),
        ]);
        assert_eq!(leaking(&all), ["number", "flag", "middle", "status", "refund"]);
    }
}

#[test]
fn a_long_tail_hides_no_leak_of_a_number() {
    let mut random = ChaCha8Rng::seed_from_u64(4);
    let prices: Vec<f64> = (0..1000).map(|_| random.random::<f64>().powi(-3)).collect();
    let all = table([
        ("y", floats(prices.iter().copied())),
        ("id", ints(0..1000)),
        ("tax", floats(prices.iter().map(|price| price * 0.2))),
        ("guess", floats(prices.iter().map(|price| price * random.random::<f64>().powi(2)))),
    ]);
    assert_eq!(leaking(&all), ["tax"]);
}
