//! Which libraries a script depends on, and noticing that they changed.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tidegate_core::Cancel;
use tidegate_python::{Error, Libraries, Workers};

use crate::{Folder, call, call_with, context, run, script, warm};

fn libraries(workers: &Workers, imports: &str) -> Libraries {
    let text = format!("import {imports}\nimport pyarrow\ndef step(): return pyarrow.schema([]).empty_table()");
    call_with(workers, &script(&text), &[], &context(), &Cancel::default()).unwrap().1
}

/// A project whose Python is the tests' own, started with these words around it.
fn wrapped(project: &Folder, before: &str, after: &str) -> Workers {
    let python = std::env::var("TIDEGATE_PYTHON").unwrap_or("python3".into());
    let wrapper = project.write("python", &format!("#!/bin/sh\n{before} exec '{python}' {after} \"$@\"\n"));
    std::fs::set_permissions(&wrapper, PermissionsExt::from_mode(0o755)).unwrap();
    Workers::with_python(project.root(), &wrapper)
}

#[test]
fn libraries_follow_from_the_script_alone() {
    run("import polars, pandas\ndef step(): return pandas.DataFrame({'a': [1]})", &[]);
    let workers = warm();
    let learning = libraries(&workers, "sklearn.base");
    for name in ["python", "scikit-learn", "scipy", "numpy", "pyarrow"] {
        assert!(learning.versions[name].starts_with(|digit: char| digit.is_ascii_digit()), "{name}");
    }
    assert_eq!(libraries(&workers, "json").versions.keys().collect::<Vec<_>>(), ["pyarrow", "python"]);
    assert!(workers.still_has(&serde_json::from_str(&serde_json::to_string(&learning).unwrap()).unwrap()));
    assert!(!workers.still_has(&Libraries::default()));
    assert!(!Workers::with_python(Path::new("."), Path::new("/other/python")).still_has(&learning));
}

#[test]
fn an_upgrade_is_noticed_and_retires_the_worker() {
    let project = Folder::new();
    let install = |name: &str, version: &str, more: &str| {
        project.write(&format!("site/{name}.py"), "");
        project.write(&format!("site/{name}-{version}.dist-info/RECORD"), &format!("{name}.py,,"));
        project.write(&format!("site/{name}-{version}.dist-info/METADATA"), &format!("Version: {version}\n{more}"));
    };
    install("outer", "1.0", "Requires-Dist: Inner.Part>=1\nRequires-Dist: spare; extra == 'all'");
    install("inner_part", "1.0", "");
    let workers = wrapped(&project, "PYTHONPATH=site", "");
    let before = libraries(&workers, "outer");
    install("spare", "1.0", "");
    assert!(workers.still_has(&before));
    assert_eq!(libraries(&workers, "outer"), before);
    std::fs::remove_dir_all(project.root().join("site/inner_part-1.0.dist-info")).unwrap();
    install("inner_part", "2.0", "");
    assert!(!workers.still_has(&before));
    assert_eq!(libraries(&workers, "outer").versions["inner-part"], "2.0");
}

#[test]
fn a_python_that_prints_as_it_starts_is_understood() {
    let project = Folder::new();
    assert!(libraries(&wrapped(&project, "printf ' ';", ""), "json").versions.contains_key("pyarrow"));
}

#[test]
fn a_python_without_pyarrow_is_explained() {
    let project = Folder::new();
    let error = call(&wrapped(&project, "", "-S"), &script("def step(): pass"), &[]).unwrap_err();
    assert!(matches!(&error, Error::Setup(said) if said.contains("No module named 'pyarrow'")), "{error:?}");
}
