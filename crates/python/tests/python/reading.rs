//! What is known of a script without running it.

use tidegate_python::header;

use crate::{Folder, script};

#[test]
fn parameters_name_assets() {
    let read =
        script("import x\n\n@x.wrap\ndef step(a, b: 'pl.DataFrame', /, context=None, *, c: int = 1):\n    pass\n");
    assert_eq!(read.parameters, ["a", "b", "c"]);
    assert_eq!((read.function.as_str(), read.line), ("step", 4));
}

#[test]
fn mistakes_name_their_file_and_line() {
    let project = Folder::new();
    project.write("assets/_broken.py", "A = 1\nB = = 2\n");
    let cases = [
        ("def stpe(): pass", "assets/shop/step.py", None, "no function `step`"),
        ("\ndef step(*tables): pass", "assets/shop/step.py", Some(2), "`*tables`"),
        ("def step(**tables: int): pass", "assets/shop/step.py", Some(1), "`**tables`"),
        ("async def step(): pass", "assets/shop/step.py", Some(1), "async"),
        ("def step():\n    x = 1\n    return x +* 2\n", "assets/shop/step.py", Some(3), "not valid Python"),
        ("import _broken\ndef step(): pass", "assets/_broken.py", Some(2), "not valid Python"),
    ];
    for (text, file, line, message) in cases {
        let error = project.read(text).unwrap_err();
        assert_eq!((error.file.as_str(), error.line), (file, line), "{text}");
        assert!(error.message.contains(message), "{error}");
    }
}

#[test]
fn comments_docstrings_and_layout_are_not_code() {
    let plain = script("from a import b, c\ndef step(t):\n    x = 1; return f(t, ['k', x + 2])\n");
    let dressed = script(
        "\u{feff}# ---\r\n# key: a\r\n# ---\r\n'''Why.'''\r\nfrom a import (\r\n  b,\r\n  c,\r\n)\r\n\r\n\
         def step(t,):\r\n  \"\"\"How.\"\"\"\r\n  x = \\\r\n    1  # one\r\n  return f(\r\n    t,  # it\r\n    \
         [\"k\", (x + 2),],\r\n  )\r\n",
    );
    assert_eq!(plain.code, dressed.code);
}

#[test]
fn whatever_changes_behaviour_is_code() {
    let pairs = [
        ("if a:\n  b()\n  c()", "if a:\n  b()\nc()"),
        ("x = (a + b) * c", "x = a + b * c"),
        ("x = (a,)", "x = (a)"),
        ("x = a[1,]", "x = a[1]"),
        ("f((a, b))", "f(a, b)"),
        ("x = 'a b'", "x = 'a  b'"),
        ("x = 'a\\n # b'", "x = 'a\\n # c'"),
        ("x = r'\\n'", "x = '\\n'"),
        ("x = f'{a=}'", "x = f'{a = }'"),
        ("x = ['a' 'b']", "x = ['a', 'b']"),
        ("x = a is not b", "x = a is (not b)"),
        ("f'{a()}'", "f'{b()}'"),
        ("from . import a", "from .. import a"),
    ];
    let code = |text| script(&format!("{text}\ndef step(): pass")).code;
    for (one, other) in pairs {
        assert_ne!(code(one), code(other), "{one}");
    }
}

#[test]
fn imported_modules_are_code_and_others_are_not() {
    let project = Folder::new();
    let text = "import _near\nfrom . import _relative\ndef step():\n    importlib.import_module('_late')";
    let imported = [
        ("assets/shop/_near.py", "from _far import A"),
        ("assets/_far.py", "import _near\nfrom lib import *\nimport bare.leaf as leaf"),
        ("assets/shop/_relative.py", ""),
        ("assets/_late.py", ""),
        ("lib/__init__.py", "__all__ = ['rates']"),
        ("lib/rates.py", "from .tax import B"),
        ("lib/tax.py", ""),
        ("bare/leaf.py", ""),
    ];
    for (file, text) in imported {
        project.write(file, text);
    }
    let code = || project.read(text).unwrap().code;
    for (file, text) in imported {
        let before = code();
        project.write(file, &format!("{text}\n# a comment"));
        project.write("lib/unused.py", &format!("A = '{file}'"));
        assert_eq!(code(), before, "{file}");
        project.write(file, &format!("{text}\nZ = 1"));
        assert_ne!(code(), before, "{file}");
    }
}

#[test]
fn uses_of_the_context_are_followed_or_assumed() {
    let cases: [(&str, bool, Option<&[&str]>); 11] = [
        ("f(context.start, context.end.year, context.seed, context=1, x=a.context)", false, Some(&[])),
        ("f'{context.as_of:%Y}'", true, Some(&[])),
        ("context.vars['a'].b + context.vars.get('b', 1), 'c' not in context.vars", false, Some(&["a", "b", "c"])),
        ("context.vars.get('a', context.as_of)", true, Some(&["a"])),
        ("context.vars[name]", false, None),
        ("context.vars[f'{name}']", false, None),
        ("context.vars.items()", false, None),
        ("helper(context)", true, None),
        ("context.__dict__", true, None),
        ("helper(**locals())", true, None),
        ("t.query('ts < @context.as_of')", true, None),
    ];
    for (body, as_of, variables) in cases {
        let read = script(&format!("def step(t, context):\n    return {body}"));
        let keys = read.variables.as_ref().map(|keys| keys.iter().map(String::as_str).collect::<Vec<_>>());
        assert_eq!((read.uses_as_of, keys.as_deref()), (as_of, variables), "{body}");
    }
    assert!(script("@wrap\ndef step(context): pass").uses_as_of);
    assert!(!script("def step(t):\n    with f() as context: g(context)").uses_as_of);
}

#[test]
fn a_header_keeps_its_lines_and_columns() {
    let yaml = header("#!/usr/bin/env python\n'''Doc.'''\n# ---\n# columns:\n\n#   a: {}  # why\n# ---\nimport a\n");
    assert_eq!(yaml.unwrap(), "\n\n\n  columns:\n\n    a: {}  # why\n");
    assert_eq!(header("import a\n# ---\n# Helpers\n# ---\n").unwrap(), "");
    assert_eq!(header("'''\n# ---\n# key: a\n# ---\n'''").unwrap(), "");
    assert!(header("# ---\n# key: a\nimport a\n# ---\n").unwrap_err().message.contains("never closed"));
    assert_eq!(header("import a\n# ---\n# key: a\n# ---\n").unwrap_err().line, Some(2));
}

#[test]
fn deep_nesting_does_not_overflow_the_stack() {
    let deep = format!("def step(context): return {}1{}", "[".repeat(20_000), "]".repeat(20_000));
    assert!(!script(&deep).uses_as_of);
}
