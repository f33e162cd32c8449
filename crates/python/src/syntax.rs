//! One Python file as a syntax tree, and the digest of its code.
//!
//! Invariant: files that behave differently have different digests. No walk recurses, so nesting cannot overflow.

use tidegate_core::Digest;
use tree_sitter::{Node, Parser, Tree};

use crate::ScriptError;

pub(crate) struct Syntax<'a> {
    text: &'a str,
    tree: Tree,
}

/// In these, the tree says all that brackets and commas do, and a formatter may add or drop them.
const LISTS: [&str; 8] = [
    "argument_list",
    "dictionary",
    "import_from_statement",
    "list",
    "parameters",
    "parenthesized_expression",
    "set",
    "tuple",
];

impl<'a> Syntax<'a> {
    /// Any text has a tree; [`Syntax::checked`] refuses one with mistakes.
    pub fn of(text: &'a str) -> Self {
        let mut parser = Parser::new();
        parser.set_language(&tree_sitter_python::LANGUAGE.into()).expect("the grammar suits this tree-sitter");
        Self { text, tree: parser.parse(text, None).expect("the parser has a language") }
    }

    pub fn checked(file: &str, text: &'a str) -> Result<Self, ScriptError> {
        let syntax = Self::of(text);
        if !syntax.root().has_error() {
            return Ok(syntax);
        }
        let mut mistake = syntax.root();
        while let Some(inner) = children(mistake).into_iter().find(Node::has_error) {
            mistake = inner;
        }
        Err(ScriptError::new(file, "this is not valid Python")
            .at(line_of(mistake))
            .hint(format!("`python -m py_compile {file}` says more")))
    }

    pub fn root(&self) -> Node<'_> {
        self.tree.root_node()
    }

    pub fn text(&self, node: Node) -> &'a str {
        self.text.get(node.byte_range()).unwrap_or_default()
    }

    pub fn field(&self, node: Node, name: &str) -> Option<&'a str> {
        node.child_by_field_name(name).map(|child| self.text(child))
    }

    /// The value of a string with no prefix and no escapes.
    pub fn literal(&self, node: Node) -> Option<&'a str> {
        let (prefix, content) = self.string(node)?;
        (prefix.is_empty() && !content.contains('\\')).then_some(content)
    }

    /// A string's prefix, and what stands between its quotes.
    fn string(&self, node: Node) -> Option<(&'a str, &'a str)> {
        let parts = (node.kind() == "string").then(|| children(node))?;
        let (open, close) = (parts.first()?, parts.last()?);
        Some((self.text(*open).trim_end_matches(['"', '\'']), self.text.get(open.end_byte()..close.start_byte())?))
    }

    /// Comments and docstrings are not.
    pub fn is_code(&self, node: Node) -> bool {
        let is_inert = |part: Node| self.string(part).is_some_and(|(prefix, _)| matches!(prefix, "" | "r" | "u"));
        let is_docstring = node.kind() == "expression_statement" && children(node).into_iter().all(is_inert);
        !(is_docstring || matches!(node.kind(), "comment" | "line_continuation" | ";"))
    }

    pub fn digest(&self) -> Digest {
        let mut words = Vec::new();
        // `None` closes a node.
        let mut pending = vec![Some(self.root())];
        while let Some(next) = pending.pop() {
            let Some(node) = next else {
                words.push(String::new());
                continue;
            };
            if let Some((prefix, content)) = self.string(node) {
                words.push(format!("{}\"{}", prefix.to_lowercase(), content.replace("\r\n", "\n")));
            } else if node.child_count() == 0 && !matches!(node.kind(), "module" | "block") {
                words.push(self.text(node).to_owned());
            } else {
                if node.kind() != "parenthesized_expression" {
                    words.push(format!("<{}", node.kind()));
                    pending.push(None);
                }
                let is_layout = |child: &Node| LISTS.contains(&node.kind()) && matches!(child.kind(), "(" | ")" | ",");
                let code = children(node).into_iter().filter(|child| self.is_code(*child) && !is_layout(child));
                pending.extend(code.rev().map(Some));
            }
        }
        Digest::of(&words)
    }
}

pub(crate) fn children(node: Node) -> Vec<Node> {
    node.children(&mut node.walk()).collect()
}

/// The children that are neither punctuation nor comments.
pub(crate) fn parts(node: Node) -> Vec<Node> {
    node.named_children(&mut node.walk()).filter(|child| !child.is_extra()).collect()
}

/// The node and all that it holds.
pub(crate) fn descendants(node: Node) -> impl Iterator<Item = Node> {
    let mut pending = vec![node];
    std::iter::from_fn(move || {
        let node = pending.pop()?;
        pending.extend(parts(node).into_iter().rev());
        Some(node)
    })
}

pub(crate) fn line_of(node: Node) -> u32 {
    node.start_position().row as u32 + 1
}
