//! Exceptions, crashes and hangs.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use tidegate_core::{Cancel, Cancelled};
use tidegate_python::{Error, Workers};

use crate::{Folder, call, call_with, cold, context, script, warm};

#[test]
fn an_exception_shows_only_the_users_frames() {
    let project = Folder::new();
    project.write("assets/_parse.py", "import fractions\n\ndef parse(text):\n    return fractions.Fraction(text)\n");
    let step = project.read("from _parse import parse\ndef step():\n    return parse('sec' + 'ret')\n").unwrap();
    let Err(Error::Raised { summary, detail }) = call(&warm(), &step, &[]) else { panic!("it should raise") };
    assert_eq!(summary, "ValueError at assets/_parse.py:4");
    let frames: Vec<_> = detail.lines().filter(|line| line.starts_with("  File")).collect();
    assert_eq!(
        frames,
        ["  File \"assets/shop/step.py\", line 3, in step", "  File \"assets/_parse.py\", line 4, in parse"]
    );
    assert!(detail.contains("return fractions.Fraction(text)") && detail.ends_with("'secret'"), "{detail}");
}

#[test]
fn exits_and_late_syntax_errors_are_exceptions() {
    let cases = [
        ("import sys\ndef step(): sys.exit(0)", "SystemExit at assets/shop/step.py:2"),
        ("def step(): pass\n\nreturn 1", "SyntaxError at assets/shop/step.py:3"),
        ("import no_such_library\ndef step(): pass", "ModuleNotFoundError at assets/shop/step.py:1"),
    ];
    for (text, expected) in cases {
        assert_eq!(call(&warm(), &script(text), &[]).unwrap_err().to_string(), expected);
    }
}

#[test]
fn a_crash_is_named_and_the_next_call_gets_a_new_worker() {
    let workers = cold();
    for (crash, expected) in [("os._exit(0)", "exit status: 0"), ("os.kill(os.getpid(), 9)", "SIGKILL")] {
        let error = call(&workers, &script(&format!("import os\ndef step(): {crash}")), &[]).unwrap_err();
        assert!(matches!(&error, Error::Died(said) if said.contains(expected)), "{error:?}");
    }
}

#[test]
fn a_missing_python_is_explained() {
    let project = Folder::new();
    for program in ["/no/such/python", "false"] {
        let workers = Workers::with_python(project.root(), Path::new(program));
        let error = call(&workers, &script("def step(): pass"), &[]).unwrap_err();
        assert!(matches!(&error, Error::Setup(said) if said.contains("TIDEGATE_PYTHON")), "{error:?}");
    }
}

/// Starts a subprocess, notes both ids in `file`, and then spins in compiled code.
fn hang(file: &Path, cancel: &Cancel) -> Error {
    let text = format!(
        "
import os, pathlib, re, subprocess
def step():
    child = subprocess.Popen(['sleep', '60'])
    pathlib.Path({file:?}).write_text(f'{{os.getpid()}},{{child.pid}}')
    re.match('(a+)+b', 'a' * 32)"
    );
    call_with(&cold(), &script(&text), &[], &context(), cancel).unwrap_err()
}

fn eventually<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let pause = || std::thread::sleep(Duration::from_millis(20));
    (0..1000).find_map(|_| attempt().or_else(|| (pause(), None).1)).expect("it should happen within 20 seconds")
}

fn ids_in(file: &Path) -> String {
    eventually(|| std::fs::read_to_string(file).ok().filter(|ids| !ids.is_empty()))
}

fn await_end(ids: &str) {
    eventually(|| {
        let states = Command::new("ps").args(["-o", "stat=", "-p", ids]).output().unwrap().stdout;
        String::from_utf8(states).unwrap().split_whitespace().all(|state| state.starts_with('Z')).then_some(())
    });
}

#[test]
fn cancelling_ends_a_hang_and_its_subprocesses() {
    let (folder, cancel) = (Folder::new(), Cancel::default());
    let file = folder.root().join("ids");
    std::thread::scope(|scope| {
        let hung = scope.spawn(|| hang(&file, &cancel));
        let ids = ids_in(&file);
        cancel.interrupt();
        assert!(matches!(hung.join().unwrap(), Error::Cancelled(Cancelled::Interrupted)));
        await_end(&ids);
    });
}

/// It runs itself again, as the process to be killed.
#[test]
fn workers_die_with_tidegate() {
    if let Some(file) = std::env::var_os("HANG_NOTING") {
        panic!("the hang ended: {}", hang(Path::new(&file), &Cancel::default()));
    }
    let folder = Folder::new();
    let file = folder.root().join("ids");
    let mut again = Command::new(std::env::current_exe().unwrap());
    let mut tidegate = again.arg("workers_die_with").env("HANG_NOTING", &file).stdout(Stdio::null()).spawn().unwrap();
    let ids = ids_in(&file);
    tidegate.kill().unwrap();
    tidegate.wait().unwrap();
    await_end(&ids);
}
