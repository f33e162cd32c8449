//! The `context` that a Python function may take, and which parts of it the function reads.
//!
//! Invariant: a use that cannot be followed counts as reading everything.

use std::collections::BTreeSet;
use std::ops::Range;

use serde::Serialize;
use serde_json::{Map, Value};
use tidegate_core::{Instant, Zone};
use tree_sitter::Node;

use crate::syntax::{Syntax, descendants, parts};

#[derive(Clone, Debug, Serialize)]
pub struct Context {
    /// The partition being built.
    pub slice: Option<Range<Instant>>,
    /// None in a partition, where reading it raises an error.
    pub as_of: Option<Instant>,
    pub zone: Zone,
    pub vars: Map<String, Value>,
    pub seed: u64,
}

pub(crate) struct Reads {
    pub as_of: bool,
    pub variables: Option<BTreeSet<String>>,
}

impl Reads {
    pub const NOTHING: Self = Self { as_of: false, variables: Some(BTreeSet::new()) };
    pub const EVERYTHING: Self = Self { as_of: true, variables: None };

    pub fn of(syntax: &Syntax, function: Node) -> Self {
        let mut reads = Self::NOTHING;
        // Parents come before their children, so a use is explained before it is met.
        let mut explained = BTreeSet::new();
        for node in function.child_by_field_name("body").into_iter().flat_map(descendants) {
            if let Some((variables, key)) = lookup(syntax, node) {
                explained.insert(variables.id());
                if let Some(keys) = &mut reads.variables {
                    keys.insert(key.to_owned());
                }
            }
            match (node.kind(), syntax.text(node)) {
                ("attribute", _) => {
                    explained.extend(parts(node).iter().filter(|part| part.kind() == "identifier").map(Node::id));
                    match part_of_context(syntax, node) {
                        None | Some("start" | "end" | "seed") => {}
                        Some("as_of") => reads.as_of = true,
                        Some("vars") if explained.contains(&node.id()) => {}
                        Some("vars") => reads.variables = None,
                        Some(_) => return Self::EVERYTHING,
                    }
                }
                ("keyword_argument", _) => explained.extend(node.child_by_field_name("name").map(|name| name.id())),
                ("identifier", "context" | "locals" | "vars" | "eval" | "exec") if !explained.contains(&node.id()) => {
                    return Self::EVERYTHING;
                }
                // pandas reads local names from the text of a query.
                ("string_content", text) if text.contains("@context") => return Self::EVERYTHING,
                _ => {}
            }
        }
        reads
    }
}

/// The `x` of `context.x`.
fn part_of_context<'a>(syntax: &Syntax<'a>, node: Node) -> Option<&'a str> {
    syntax.field(node, "attribute").filter(|_| syntax.field(node, "object") == Some("context"))
}

/// The `context.vars` and the key of `context.vars["key"]`, `context.vars.get("key")` or `"key" in context.vars`.
fn lookup<'a, 't>(syntax: &Syntax<'a>, node: Node<'t>) -> Option<(Node<'t>, &'a str)> {
    let (variables, key) = match (node.kind(), parts(node).as_slice()) {
        ("subscript", &[variables, key]) => (variables, key),
        ("comparison_operator", &[key, variables]) if syntax.field(node, "operators")?.ends_with("in") => {
            (variables, key)
        }
        ("call", &[method, arguments]) if syntax.field(method, "attribute") == Some("get") => {
            (method.child_by_field_name("object")?, *parts(arguments).first()?)
        }
        _ => return None,
    };
    (part_of_context(syntax, variables)? == "vars").then_some((variables, syntax.literal(key)?))
}
