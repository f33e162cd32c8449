//! The format of a case: comments, files to write, and commands with what they print.
//!
//! Invariant: playing a script changes nothing in it but the output under each command.

use crate::terminal::Terminal;

const COMMENT: &str = "## ";
const FILE: &str = "=== ";
const COMMAND: &str = "$ ";
const CONTINUATION: &str = "> ";

/// The script as it would read with the output that its commands give now.
pub fn play(script: &str, terminal: &Terminal) -> String {
    let opens_block = |line: &str| [COMMENT, FILE, COMMAND].iter().any(|mark| line.starts_with(mark));
    let lines: Vec<&str> = script.lines().collect();
    let mut played: Vec<String> = Vec::new();
    for block in lines.chunk_by(|_, next| !opens_block(next)) {
        // Blank lines at a block's end only set it apart from the next.
        let (block, gap) = block.split_at(block.iter().rposition(|line| !line.is_empty()).map_or(0, |last| last + 1));
        match block {
            [first, content @ ..] if first.starts_with(FILE) => {
                let content: String = content.iter().flat_map(|line| [*line, "\n"]).collect();
                terminal.write(&first[FILE.len()..], &content);
                played.extend(block.iter().map(ToString::to_string));
            }
            [first, rest @ ..] if first.starts_with(COMMAND) => {
                let typed = &block[..=rest.iter().take_while(|line| line.starts_with(CONTINUATION)).count()];
                let command: Vec<&str> = typed.iter().map(|line| &line[COMMAND.len()..]).collect();
                played.extend(typed.iter().map(ToString::to_string));
                played.extend(transcript(&command.join("\n"), terminal));
            }
            [comment] if comment.starts_with(COMMENT) => played.push(comment.to_string()),
            _ => panic!("these lines belong to no file or command: {block:?}"),
        }
        played.extend(gap.iter().map(ToString::to_string));
    }
    played.join("\n") + "\n"
}

/// Standard output, then standard error behind `!`, then any exit status but 0.
fn transcript(command: &str, terminal: &Terminal) -> Vec<String> {
    let printed = terminal.run(command);
    let results = printed.stdout.trim_end().lines().map(str::to_owned);
    let messages = printed.stderr.trim().lines().map(|line| format!("! {line}"));
    let status = (printed.status != 0).then(|| format!("[exit {}]", printed.status));
    results.chain(messages).chain(status).map(|line| line.trim_end().to_owned()).collect()
}

#[test]
fn playing_replaces_output_and_keeps_the_rest() {
    let typed = "## Why.\n\n=== a/b.txt\none\n\ntwo\n\n$ cat a/b.txt; echo $TZ >&2\n> exit 4\n";
    let played = play(&format!("{typed}out of date\n\n$ pwd\n"), &Terminal::new());
    assert_eq!(played, format!("{typed}one\n\ntwo\n! Pacific/Chatham\n[exit 4]\n\n$ pwd\n[project]\n"));
}
