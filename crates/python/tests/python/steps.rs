//! What a step is handed, and what it cannot leave behind.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};
use tidegate_core::{Cancel, Instant};
use tidegate_python::{Context, Error, Script};

use crate::{Folder, call, call_with, cold, context, frame, run, script, shown, warm};

#[test]
fn each_annotation_picks_its_own_frame() {
    let text = "
from __future__ import annotations
from typing import Optional
from polars import DataFrame as Table
import pyarrow
def step(a, b: Table, /, context, c: 'pl.LazyFrame', *, d: Optional[pyarrow.Table]):
    kinds = [type(t).__module__.split('.')[0] + '.' + type(t).__name__ for t in (a, b, c, d)]
    return pyarrow.table({'kind': kinds, 'x': [a.x[0], b['x'][0], c.collect()['x'][0], d['x'][0].as_py()]})";
    let inputs = [1, 2, 3, 4].map(|x| frame([("x", Arc::new(Int64Array::from(vec![x])) as ArrayRef)]));
    assert_eq!(
        shown(&run(text, &inputs)),
        "kind=pandas.DataFrame,polars.DataFrame,polars.LazyFrame,pyarrow.Table x=1,2,3,4"
    );
}

#[test]
fn the_context_is_in_the_projects_zone() {
    let say = |facts: &str, context: &Context| {
        let text = format!("import pyarrow as pa\ndef step(context): return pa.table({{'a': [f'{facts}']}})");
        call_with(&warm(), &script(&text), &[], context, &Cancel::default()).map(|(frame, _)| shown(&frame))
    };
    let vars = serde_json::from_str(r#"{"rate": 2.5}"#).unwrap();
    let whole = Context { as_of: Some(Instant(1)), vars, ..context() };
    let said = say("{context.as_of} {context.vars} {context.seed}", &whole).unwrap();
    assert_eq!(said, "a=1970-01-01 05:30:00.000001+05:30 {'rate': 2.5} 7");
    let sliced = Context { slice: Some(Instant(0)..Instant(3_600_000_000)), ..context() };
    assert_eq!(say("{context.start:%H:%M} {context.end:%H:%M}", &sliced).unwrap(), "a=05:30 06:30");
    let error = say("{context.as_of}", &sliced).unwrap_err();
    assert!(matches!(&error, Error::Raised { detail, .. } if detail.contains("use `context.start`")), "{error:?}");
}

#[test]
fn the_recorded_sources_run_and_keep_no_state() {
    let project = Folder::new();
    let text = "
import pyarrow as pa
from ._near import SEEN
def step():
    from lib.rates import RATE
    SEEN.append(RATE)
    return pa.table({'seen': SEEN})";
    project.write("assets/shop/_near.py", "SEEN = []");
    let [old, new] = [1, 2].map(|rate| {
        project.write("lib/rates.py", &format!("RATE = {rate}"));
        serde_json::to_string(&project.read(text).unwrap()).unwrap()
    });
    drop(project);
    for (record, expected) in [(&old, "seen=1"), (&new, "seen=2"), (&old, "seen=1"), (&old, "seen=1")] {
        let recorded: Script = serde_json::from_str(record).unwrap();
        assert_eq!(shown(&call(&warm(), &recorded, &[]).unwrap()), expected);
    }
    assert!(matches!(call(&warm(), &script("import lib\ndef step(): pass"), &[]), Err(Error::Raised { .. })));
}

#[test]
fn an_asset_or_a_folder_does_not_hide_a_library() {
    let project = Folder::new();
    project.write("assets/calendar.py", "def calendar(): pass");
    project.write("pyarrow/notes.txt", "");
    project.write("assets/shop/other.py", "N = 3");
    let text = "import calendar, other, pyarrow\ndef step(): return pyarrow.table({'a': [calendar.SUNDAY, other.N]})";
    assert_eq!(shown(&call(&warm(), &project.read(text).unwrap(), &[]).unwrap()), "a=6,3");
}

#[test]
fn chatter_and_stdin_do_not_touch_the_conversation() {
    let text = "
import os, subprocess, sys
import pyarrow as pa
def step():
    print(end=' ')
    os.write(1, b' ')
    subprocess.run('cat; printf \" \"', shell=True, check=True)
    os.chdir('/')
    return pa.table({'read': [len(sys.stdin.read())], 'stderr': [os.path.sameopenfile(1, 2)]})";
    assert_eq!(shown(&run(text, &[])), "read=0 stderr=true");
    let moved = "import os, pyarrow\ndef step(): return pyarrow.table({'moved': [os.getcwd() == '/']})";
    assert_eq!(shown(&run(moved, &[])), "moved=false");
}

#[test]
fn concurrent_calls_get_a_worker_each_and_idle_ones_are_reused() {
    let (workers, meeting) = (cold(), Folder::new());
    let text = format!(
        "
import os, pathlib, time
def step(t: 'pa.Table'):
    folder = pathlib.Path({:?})
    (folder / str(os.getpid())).touch()
    while len(list(folder.iterdir())) < 2: time.sleep(0.01)
    return t",
        meeting.root()
    );
    let (step, input) = (script(&text), [frame([("x", Arc::new(Int64Array::from(vec![1])) as ArrayRef)])]);
    for _ in 0..2 {
        std::thread::scope(|scope| {
            scope.spawn(|| call(&workers, &step, &input).unwrap());
            call(&workers, &step, &input).unwrap();
        });
    }
    assert_eq!(meeting.root().read_dir().unwrap().count(), 2);
}
