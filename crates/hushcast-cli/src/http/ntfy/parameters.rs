//! ntfy's parameters, each of which has several names and may be a header or in the query.

use axum::http::request::Parts;
use hushcast::Severity;

use crate::http::problem::{Answer, Problem};

pub(super) const MESSAGE: &[&str] = &["x-message", "message", "m"];
pub(super) const TITLE: &[&str] = &["x-title", "title", "t"];
pub(super) const PRIORITY: &[&str] = &["x-priority", "priority", "prio", "p"];
pub(super) const TAGS: &[&str] = &["x-tags", "tags", "tag", "ta"];

pub(super) struct Parameters<'a>(pub(super) &'a Parts);

impl Parameters<'_> {
    /// Headers win, and then earlier names.
    pub(super) fn get(&self, names: &[&str]) -> Option<String> {
        let header = |name: &&str| {
            let value = self.0.headers.get(*name)?.as_bytes();
            // Browsers and proxies send HTTP's own header of that name.
            if *name == "priority" && (value.starts_with(b"u=") || value == b"i") {
                return None;
            }
            let line = [b"_: ", value].concat();
            mailparse::parse_header(&line).ok().map(|(header, _)| header.get_value())
        };
        let query = |name: &&str| {
            let mut pairs = form_urlencoded::parse(self.0.uri.query()?.as_bytes());
            pairs.find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
        };
        let mut values = names.iter().filter_map(header).chain(names.iter().filter_map(query));
        values.find(|value| !value.trim().is_empty()).map(|value| value.trim().into())
    }

    pub(super) fn list(&self, names: &[&str]) -> Vec<String> {
        let text = self.get(names).unwrap_or_default();
        text.split(',').map(str::trim).filter(|item| !item.is_empty()).map(String::from).collect()
    }

    pub(super) fn is_true(&self, names: &[&str]) -> bool {
        self.get(names).is_some_and(|value| matches!(value.to_lowercase().as_str(), "1" | "yes" | "true"))
    }
}

pub(super) fn severity_of(priority: &str) -> Answer<Severity> {
    match priority.to_lowercase().as_str() {
        "1" | "2" | "3" | "min" | "low" | "default" => Ok(Severity::Info),
        "4" | "high" => Ok(Severity::Warning),
        "5" | "max" | "urgent" => Ok(Severity::Critical),
        other => other.parse().map_err(|_| {
            Problem::bad("invalid priority: use 1 to 5, min, low, default, high, max, urgent or a severity")
                .with_detail(7)
        }),
    }
}

pub(super) fn priority_of(severity: Severity) -> u8 {
    match severity {
        Severity::Info => 3,
        Severity::Warning => 4,
        Severity::Critical => 5,
    }
}
