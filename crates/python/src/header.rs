//! Finds a Python asset's settings: YAML in comments, between two `# ---` lines above the code.

use crate::ScriptError;
use crate::syntax::{Syntax, children};

/// The YAML between the `# ---` lines, on the lines and columns where it stands in the file; empty if there is none.
/// An error's `file` is empty.
pub fn header(text: &str) -> Result<String, ScriptError> {
    let text = text.trim_start_matches('\u{feff}');
    let (syntax, lines) = (Syntax::of(text), text.lines().collect::<Vec<_>>());
    let top = children(syntax.root());
    let Some(at) = top.iter().position(|node| node.kind() == "comment" && is_fence(syntax.text(*node))) else {
        return Ok(String::new());
    };
    let open = top[at].start_position().row;
    let mistake = |message, hint| Err(ScriptError::new("", message).at(open as u32 + 1).hint(hint));
    let comments = lines.iter().skip(open + 1).take_while(|line| line.starts_with('#') || line.trim().is_empty());
    let inside = comments.clone().position(|line| is_fence(line)).map(|close| comments.take(close).collect::<Vec<_>>());
    let follows_code = top[..at].iter().any(|node| syntax.is_code(*node));
    match inside {
        Some(inside) if !follows_code => {
            let yaml = inside.iter().map(|line| line.replacen('#', " ", 1) + "\n");
            Ok("\n".repeat(open + 1) + &yaml.collect::<String>())
        }
        None if !follows_code => mistake("this header is never closed", "end it with a `# ---` line, before any code"),
        // Ignoring it would silently drop the asset's checks.
        Some(inside) if inside.first().is_some_and(|line| is_setting(line)) => {
            mistake("this header comes after code", "move it to the top of the file, above the imports")
        }
        _ => Ok(String::new()),
    }
}

fn is_fence(line: &str) -> bool {
    line.strip_prefix('#').is_some_and(|rest| rest.trim() == "---")
}

fn is_setting(line: &str) -> bool {
    let key = line.trim_start_matches(['#', ' ']).split_once(':');
    key.is_some_and(|(key, _)| key.chars().all(|letter| letter.is_ascii_lowercase() || letter == '_'))
}
