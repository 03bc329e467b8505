//! libpq's password file: lines of `HOST:PORT:DATABASE:USER:PASSWORD`, in which `*` matches anything.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

/// Returns the password of the first line that matches. Without a `file`, it reads `~/.pgpass`.
pub fn look_up(file: Option<&str>, login: [&str; 4]) -> Option<String> {
    let file = match file {
        Some(named) => PathBuf::from(named),
        None => std::env::home_dir()?.join(".pgpass"),
    };
    if std::fs::metadata(&file).ok()?.permissions().mode() & 0o077 != 0 {
        tracing::warn!(file = %file.display(), "ignoring a password file that others can read");
        return None;
    }
    let text = std::fs::read_to_string(file).ok()?;
    for fields in text.lines().map(fields) {
        let matches = login.iter().zip(&fields).all(|(ours, field)| field == "*" || field == ours);
        if matches && fields.len() > login.len() {
            return Some(fields[login.len()..].join(":"));
        }
    }
    None
}

/// Splits a line at its colons. A backslash escapes the next character.
fn fields(line: &str) -> Vec<String> {
    let (mut fields, mut field, mut characters) = (Vec::new(), String::new(), line.chars());
    while let Some(character) = characters.next() {
        match character {
            ':' => fields.push(std::mem::take(&mut field)),
            '\\' => field.push(characters.next().unwrap_or('\\')),
            plain => field.push(plain),
        }
    }
    fields.push(field);
    fields
}
