//! Plays each script in `tests/cases`. They are found at run time, so a new case compiles nothing.

use std::fs;

use rayon::prelude::*;

use crate::terminal::Terminal;
use crate::{compare, files, script, stem};

#[test]
fn cases_print_what_they_record() {
    let wanted = std::env::var("TIDEGATE_CASE").unwrap_or_default();
    let mut cases = files("tests/cases");
    cases.retain(|case| stem(case).contains(&wanted));
    assert!(!cases.is_empty(), "no case has `{wanted}` in its name");
    let differences: Vec<String> = (cases.par_iter().with_max_len(1))
        .filter_map(|case| compare(case, &script::play(&fs::read_to_string(case).unwrap(), &Terminal::new())))
        .collect();
    assert!(
        differences.is_empty(),
        "{}\n{} of {} cases differ; if the new output is right, run again with TIDEGATE_UPDATE=1",
        differences.join("\n"),
        differences.len(),
        cases.len()
    );
}
