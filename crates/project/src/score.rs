//! `score.yaml`: the tests of the ML Test Score that a team carries out in its own way.
//!
//! It is a file of its own, read only by `score`, so that a document which has been moved stops no run.

use std::collections::BTreeMap;

use crate::Project;
use crate::problem::{Located, Result};
use crate::yaml::{Node, read_text};

pub const SCORE_FILE: &str = "score.yaml";

/// Each is the path of a file that exists and is not empty.
#[derive(Clone, Debug, Default)]
pub struct Declared {
    /// A document of the test's results.
    pub manual: Option<String>,
    /// A script or an asset that carries it out.
    pub automated: Option<String>,
}

impl Project {
    /// By test, of which `known` are the names.
    pub fn declared_tests(&self, known: &[&str]) -> Result<BTreeMap<String, Declared>> {
        let path = self.root.join(SCORE_FILE);
        let read = || {
            let node = Node::parse(&read_text(&path)?, &self.env)?;
            node.fields(known)?;
            let test = |(name, node): &(Located<String>, Node)| Ok((name.value.clone(), self.declared(node)?));
            node.entries()?.iter().map(test).collect::<Result<_>>()
        };
        if path.exists() { read().map_err(|problem| problem.in_file(SCORE_FILE)) } else { Ok(BTreeMap::new()) }
    }

    fn declared(&self, node: &Node) -> Result<Declared> {
        if !node.is_map() {
            return Err(node.expected("`{ manual: DOCUMENT }` or `{ automated: FILE }`"));
        }
        let file = |node: &Node| {
            let written = node.scalar()?.to_string();
            match self.root.join(&written).metadata() {
                Ok(facts) if facts.is_file() && facts.len() > 0 => Ok(written.trim_start_matches("./").to_owned()),
                Ok(facts) if facts.is_file() => Err(node.line.problem(format!("`{written}` is empty"))),
                _ => Err(node.line.problem(format!("there is no file `{written}` in the project"))),
            }
        };
        let fields = node.fields(&["manual", "automated"])?;
        Ok(Declared { manual: fields.read("manual", file)?, automated: fields.read("automated", file)? })
    }
}
