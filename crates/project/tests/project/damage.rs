//! Seeded damage to a project's files: whatever is typed, the answer is a project or a message, never a panic.

use tidegate_core::{Column, Digest, Duration, Instant, Type, Zone};

use crate::load;

const FILES: [(&str, &str); 6] = [
    ("tidegate.yaml", "name: shop\ntimezone: Asia/Kolkata\nvars: {rate: 2, key: '${SECRET}'}\nretain: 90d"),
    (
        "assets/a.yaml",
        "source: {files: 'a/{day}.csv', delimiter: ';'}\nkey: id\nupsert: {order_by: seq}\nretry: {attempts: 2, wait: 1s}\n\
         columns: {x: {type: decimal(9,2), min: 0}, t: {format: '%d/%m/%Y', fresh_within: 7d}}\nchecks: [median(x) < 5]",
    ),
    (
        "assets/b.sql",
        "/*---\npartition: {by: d, every: day, start: 2026-03-01 10:00}\ndrop: {odd: coalesce(x, 0) < 0}\n---*/\n\
         with c as (select * from orders) select $rate from c where t >= $start",
    ),
    (
        "assets/c.yaml",
        "features: {from: orders, entity: e, time: t, values: {n: sum(x) filter (where x > 1) over 24h}}",
    ),
    (
        "assets/d.yaml",
        "model: {from: orders, label: y, inputs: [x], algorithm: logistic, promote_if: auc > champion.auc}",
    ),
    ("assets/e.py", "# ---\n# key: id\n# ---\ndef e(orders, context):\n    return orders.head(context.vars['rate'])\n"),
];
const SIGNS: [&str; 24] = [
    "",
    " ",
    "\n",
    "-",
    ":",
    ",",
    "(",
    ")",
    "{",
    "[",
    "'",
    "\"",
    "$",
    "*/",
    "/*---",
    "0",
    "9999999999999999999",
    ".",
    "é",
    "\u{202e}",
    "T",
    "+",
    "d",
    "_",
];

/// `TIDEGATE_SEEDS` asks for more.
fn seeds(usual: u64) -> std::ops::Range<u64> {
    0..std::env::var("TIDEGATE_SEEDS").ok().and_then(|count| count.parse().ok()).unwrap_or(usual)
}

fn damaged(text: &str, seed: u64) -> String {
    let mut letters: Vec<String> = text.chars().map(String::from).collect();
    for edit in 0..=seed % 3 {
        let random = Digest::of(&(seed, edit)).0;
        let (place, sign) = (random as usize % letters.len(), SIGNS[(random >> 64) as usize % SIGNS.len()]);
        letters[place] = if random >> 127 == 0 { sign.to_owned() } else { format!("{}{sign}", letters[place]) };
    }
    letters.concat()
}

#[test]
fn a_damaged_file_is_read_or_explained() {
    load(&FILES).unwrap();
    for seed in seeds(600) {
        let (name, text) = FILES[(seed / 3) as usize % FILES.len()];
        if let Err(said) = load(&[(name, &damaged(text, seed))]) {
            assert!(said.starts_with(name) && !said.contains("hunter2"), "seed {seed}: {said}");
        }
    }
}

#[test]
fn what_is_read_reads_back_the_same() {
    for seed in seeds(20_000) {
        if let Ok(length) = damaged("90s", seed).parse::<Duration>() {
            assert_eq!(length.to_string().parse(), Ok(length), "seed {seed}");
        }
        if let Ok(instant) = Instant::parse(&damaged("2026-03-29 02:30:00.25", seed), Zone::Europe__Berlin) {
            assert_eq!(Instant::parse(&instant.to_string(), Zone::Asia__Kolkata), Ok(instant), "seed {seed}");
        }
        if let Ok(kind) = damaged("decimal(12,2)", seed).parse::<Type>() {
            assert_eq!(kind.to_string().parse(), Ok(kind), "seed {seed}");
        }
        let name = Column::name_for(&damaged(" Order _ID (net) ", seed));
        assert_eq!(Column::name_for(&name), name, "seed {seed}");
    }
}
