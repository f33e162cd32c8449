//! A Python asset, as far as it can be known without running it.

use std::collections::BTreeSet;
use std::path::Path;

use serde::{Deserialize, Serialize};
use tidegate_core::Digest;
use tidegate_core::words::nearest;
use tree_sitter::Node;

use crate::context::Reads;
use crate::modules::Sources;
use crate::syntax::{Syntax, children, line_of, parts};

/// It holds its sources, so that old partitions and models can be rebuilt from the code of their time.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Script {
    pub file: String,
    pub function: String,
    pub line: u32,
    /// Those that name assets: all but `context`.
    pub parameters: Vec<String>,
    /// Of the file and, transitively, the project modules that it imports. Comments, docstrings and layout are not code.
    pub code: Digest,
    /// True where it cannot be told.
    pub uses_as_of: bool,
    /// The keys read from `context.vars`; None where they cannot be told, which means all.
    pub variables: Option<BTreeSet<String>>,
    signature: Vec<Parameter>,
    pub(crate) sources: Sources,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Parameter {
    name: String,
    annotation: Option<String>,
    keyword_only: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct ScriptError {
    pub message: String,
    /// The asset's file or one of its modules.
    pub file: String,
    pub line: Option<u32>,
    pub hint: Option<String>,
}

impl Script {
    /// `file` is the asset's path from `root`, as in `assets/x/plus.py`, and `text` is its content.
    pub fn read(root: &Path, file: &str, text: &str) -> Result<Self, ScriptError> {
        let text = text.trim_start_matches('\u{feff}');
        let syntax = Syntax::checked(file, text)?;
        let name = Path::new(file).file_stem().unwrap_or_default().to_string_lossy();
        let function = function_named(&syntax, file, &name)?;
        let signature = signature(&syntax, file, function)?;
        let names = signature.iter().map(|parameter| parameter.name.clone());
        let parameters: Vec<String> = names.filter(|name| name != "context").collect();
        let reads = match function.parent() {
            _ if parameters.len() == signature.len() => Reads::NOTHING,
            // A decorator is handed the context too.
            Some(parent) if parent.kind() == "decorated_definition" => Reads::EVERYTHING,
            _ => Reads::of(&syntax, function),
        };
        let (sources, code) = Sources::gather(root, file, text, &syntax)?;
        Ok(Self {
            file: file.to_owned(),
            function: name.into_owned(),
            line: line_of(function),
            parameters,
            code,
            uses_as_of: reads.as_of,
            variables: reads.variables,
            signature,
            sources,
        })
    }
}

fn function_named<'t>(syntax: &'t Syntax, file: &str, name: &str) -> Result<Node<'t>, ScriptError> {
    let definitions =
        parts(syntax.root()).into_iter().map(|node| node.child_by_field_name("definition").unwrap_or(node));
    let functions: Vec<Node> = definitions.filter(|node| node.kind() == "function_definition").collect();
    let name_of = |function: &Node| syntax.field(*function, "name").unwrap_or_default();
    // As in Python, the last definition counts.
    let Some(&function) = functions.iter().rfind(|function| name_of(function) == name) else {
        let hint = match nearest(name, functions.iter().map(name_of)) {
            Some(near) => format!("rename `{near}` to `{name}`, or the file to `{near}.py`"),
            None => format!("write `def {name}(...)`; or, if this is a shared module, name it `_{name}.py`"),
        };
        return Err(ScriptError::new(file, format!("there is no function `{name}` in this file")).hint(hint));
    };
    if children(function).iter().any(|word| word.kind() == "async") {
        let mistake = ScriptError::new(file, format!("`{name}` cannot be `async`")).at(line_of(function));
        return Err(mistake.hint("make it a plain function that calls `asyncio.run`"));
    }
    Ok(function)
}

fn signature(syntax: &Syntax, file: &str, function: Node) -> Result<Vec<Parameter>, ScriptError> {
    let (mut signature, mut keyword_only) = (Vec::new(), false);
    for node in function.child_by_field_name("parameters").into_iter().flat_map(parts) {
        let name = parts(node).first().copied().filter(|_| node.kind().ends_with("parameter")).unwrap_or(node);
        match name.kind() {
            "positional_separator" => {}
            "keyword_separator" => keyword_only = true,
            "identifier" => signature.push(Parameter {
                name: syntax.text(name).to_owned(),
                annotation: syntax.field(node, "type").map(str::to_owned),
                keyword_only,
            }),
            _ => {
                let mistake = ScriptError::new(file, format!("`{}` does not name an asset", syntax.text(name)));
                return Err(mistake.at(line_of(node)).hint("give the function one parameter for each asset it reads"));
            }
        }
    }
    Ok(signature)
}

impl ScriptError {
    pub(crate) fn new(file: &str, message: impl Into<String>) -> Self {
        Self { message: message.into(), file: file.to_owned(), line: None, hint: None }
    }

    pub(crate) fn at(self, line: u32) -> Self {
        Self { line: Some(line), ..self }
    }

    pub(crate) fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }
}
