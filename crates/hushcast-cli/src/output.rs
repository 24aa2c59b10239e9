//! Results on standard output, for people or as JSON; everything else on standard error.

use std::fmt::Display;
use std::io::{self, Write};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use hushcast::Timestamp;
use serde_json::Value;
use unicode_width::UnicodeWidthStr;

#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

impl Output {
    /// An empty `text` prints nothing.
    pub fn result(self, json: Value, text: impl Display) -> io::Result<()> {
        let line = if self.json { json_line(&json) } else { text.to_string() };
        if line.is_empty() { Ok(()) } else { writeln!(io::stdout(), "{line}") }
    }

    /// A table, or an object for each of its rows.
    pub fn list<const N: usize>(self, headings: [&str; N], rows: Vec<(Value, [String; N])>) -> io::Result<()> {
        if self.json {
            return rows.into_iter().try_for_each(|(json, _)| self.result(json, ""));
        }
        self.result(Value::Null, table(headings, rows.into_iter().map(|(_, cells)| cells).collect(), ""))
    }
}

pub fn note(message: impl Display) {
    let message = message.to_string();
    let lines: Vec<_> = message.lines().map(printable).collect();
    let _closed = writeln!(io::stderr(), "hushcast: {}", lines.join("\n"));
}

pub fn table<const N: usize>(headings: [&str; N], rows: Vec<[String; N]>, indent: &str) -> String {
    if rows.is_empty() {
        return String::new();
    }
    let rows: Vec<_> =
        [headings.map(String::from)].into_iter().chain(rows).map(|row| row.map(|cell| printable(&cell))).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].width()).max().unwrap_or(0));
    let lines = rows.iter().map(|row| {
        let cells =
            row.iter().zip(widths).map(|(cell, width)| format!("{cell}{}", " ".repeat(width - cell.width() + 2)));
        format!("{indent}{}", cells.collect::<String>().trim_end())
    });
    lines.collect::<Vec<_>>().join("\n")
}

fn is_active(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// JSON that is harmless to a terminal. By itself, it escapes only the first 32 control characters.
pub fn json_line(json: &Value) -> String {
    let line = json.to_string();
    if line.is_ascii() {
        return line;
    }
    let mut safe = String::with_capacity(line.len());
    for character in line.chars() {
        if is_active(character) { safe += &format!("\\u{:04x}", u32::from(character)) } else { safe.push(character) }
    }
    safe
}

/// Others' text, made harmless to a terminal: nothing in it moves the cursor or turns the line around.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\t' => safe.push(character),
            _ if is_active(character) => safe.extend(character.escape_default()),
            _ => safe.push(character),
        }
    }
    safe
}

fn to_system_time(time: Timestamp) -> SystemTime {
    const END_OF_YEAR_9999: Timestamp = 253_402_300_799_000;
    UNIX_EPOCH + Duration::from_millis(time.clamp(0, END_OF_YEAR_9999) as u64)
}

pub fn rfc3339(time: Timestamp) -> String {
    humantime::format_rfc3339_seconds(to_system_time(time)).to_string()
}

pub fn ago(time: Timestamp) -> String {
    format!("{} ago", rough(to_system_time(time).elapsed().unwrap_or_default()))
}

/// The two largest units.
pub fn rough(duration: Duration) -> String {
    let seconds = duration.as_secs();
    let units = [(seconds / 86_400, "d"), (seconds / 3600 % 24, "h"), (seconds / 60 % 60, "m"), (seconds % 60, "s")];
    let largest = units.iter().skip_while(|(count, _)| *count == 0).take(2).filter(|(count, _)| *count > 0);
    let text: String = largest.map(|(count, unit)| format!("{count}{unit}")).collect();
    if text.is_empty() { format!("{}s", duration.as_millis() as f64 / 1000.0) } else { text }
}

pub fn plural(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_and_overrides_are_shown_and_other_text_is_not_touched() {
        assert_eq!(printable("\x1b[2J\r\n\u{9b}\u{202e}é\t日本"), "\\u{1b}[2J\\r\\n\\u{9b}\\u{202e}é\t日本");
    }

    #[test]
    fn any_time_can_be_printed() {
        assert_eq!(rfc3339(1_798_874_100_999), "2027-01-02T07:15:00Z");
        assert_eq!(rfc3339(i64::MAX), "9999-12-31T23:59:59Z");
        assert_eq!(rfc3339(i64::MIN), "1970-01-01T00:00:00Z");
    }
}
