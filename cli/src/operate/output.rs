//! Prints tables for people and JSON for scripts. Control characters are escaped, since others wrote much of the text.

use std::{
    borrow::Cow,
    fmt::Display,
    io::{self, BufWriter, StdoutLock, Write},
    time::SystemTime,
};

use serde::Serialize;
use unicode_width::UnicodeWidthStr;

/// A wider cell pushes its own row out of line, so that it does not pad every other.
const WIDEST_COLUMN: usize = 64;

#[derive(Clone, Copy, clap::Args)]
pub(super) struct Output {
    /// Print JSON, for scripts
    #[arg(long, help_heading = "Output")]
    pub(super) json: bool,
}

impl Output {
    /// Prints `value` as one line of JSON, or else what `for_people` writes.
    pub(super) fn show(
        self,
        value: &impl Serialize,
        for_people: impl FnOnce(&mut Screen) -> io::Result<()>,
    ) -> io::Result<()> {
        Screen::with(|screen| if self.json { screen.json(value) } else { for_people(screen) })
    }

    /// Prints `value` as one line of JSON, or else a table.
    pub(super) fn table<const N: usize>(
        self,
        value: &impl Serialize,
        headings: [&str; N],
        rows: impl Iterator<Item = [String; N]>,
    ) -> io::Result<()> {
        self.show(value, |screen| screen.table(headings, rows))
    }
}

/// Standard output.
pub(super) struct Screen(BufWriter<StdoutLock<'static>>);

impl Screen {
    pub(super) fn with(write: impl FnOnce(&mut Self) -> io::Result<()>) -> io::Result<()> {
        let mut screen = Self(BufWriter::with_capacity(64 << 10, io::stdout().lock()));
        write(&mut screen)?;
        screen.0.flush()
    }

    pub(super) fn line(&mut self, text: impl Display) -> io::Result<()> {
        writeln!(self.0, "{}", visible(&text.to_string()))
    }

    pub(super) fn json(&mut self, value: &impl Serialize) -> io::Result<()> {
        // JSON has escaped the characters below the space, and allows the rest only within strings.
        let escape =
            |c: char| if c < ' ' { " ".into() } else { format!("\\u{:04x}", u32::from(c)) };
        writeln!(self.0, "{}", escaped(&serde_json::to_string(value)?, escape))
    }

    /// An empty cell shows as `-`, so that the columns can be counted.
    pub(super) fn table<const N: usize>(
        &mut self,
        headings: [&str; N],
        rows: impl Iterator<Item = [String; N]>,
    ) -> io::Result<()> {
        let mut rows: Vec<_> = [headings.map(String::from)].into_iter().chain(rows).collect();
        let mut widths = [0; N];
        for row in &mut rows {
            for (cell, widest) in row.iter_mut().zip(&mut widths) {
                if cell.is_empty() {
                    cell.push('-');
                } else if let Cow::Owned(safe) = visible(cell) {
                    *cell = safe;
                }
                *widest = cell.width().min(WIDEST_COLUMN).max(*widest);
            }
        }
        for row in &rows {
            for (cell, width) in row[..N - 1].iter().zip(widths) {
                let padding = width.saturating_sub(cell.width()) + 2;
                self.0.write_all(cell.as_bytes())?;
                self.0.write_all(&[b' '; WIDEST_COLUMN + 2][..padding])?;
            }
            writeln!(self.0, "{}", row[N - 1])?;
        }
        Ok(())
    }
}

/// Tells the person something on standard error, which may be closed.
pub(super) fn note(text: impl Display) {
    _ = writeln!(io::stderr(), "{}", visible(&text.to_string()));
}

pub(super) fn visible(text: &str) -> Cow<'_, str> {
    escaped(text, |c| c.escape_default().to_string())
}

/// Replaces what a terminal would obey: control characters, line breaks, and marks that reorder text.
fn escaped(text: &str, escape: impl Fn(char) -> String) -> Cow<'_, str> {
    let is_unsafe =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(is_unsafe) {
        return text.into();
    }
    text.chars().map(|c| if is_unsafe(c) { escape(c) } else { c.into() }).collect()
}

/// As one word of a command that is offered for pasting into a shell.
pub(super) fn quoted(word: &str) -> Cow<'_, str> {
    match word.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:/@".contains(c)) {
        true => word.into(),
        false => format!("'{}'", word.replace('\'', r"'\''")).into(),
    }
}

/// `1 file`, or `2 files`.
pub(super) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub(super) fn or_blank(value: Option<impl Display>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// A protobuf enum's value without its prefix: `UP` for `STATUS_UP`.
pub(super) fn variant(name: &'static str, prefix: &str) -> &'static str {
    name.strip_prefix(prefix).unwrap_or(name)
}

pub(super) fn now() -> String {
    humantime::format_rfc3339_millis(SystemTime::now()).to_string()
}

/// RFC 3339, in UTC.
pub(super) fn time(time: Option<prost_types::Timestamp>) -> Option<String> {
    time.map(|time| prost_types::Timestamp { nanos: 0, ..time }.to_string())
}

/// In the largest unit that leaves two or more: `90s`, `17m`, `3d`.
pub(super) fn span(seconds: i64) -> String {
    let units = [(86_400, 'd'), (3600, 'h'), (60, 'm')];
    let (size, unit) = units.into_iter().find(|(size, _)| seconds >= 2 * size).unwrap_or((1, 's'));
    format!("{}{unit}", seconds / size)
}
