//! Scores as Markdown.

use crate::score::{Recovery, Score};

pub const HEADING: &str = "\
| Fault | Product | Sent | Accepted | Delivered | Duplicated | Out of order | Seconds to recover |
|---|---|---|---|---|---|---|---|";

/// A cell has one value where the runs agree, and otherwise that of each run.
pub fn cells(runs: &[Score]) -> String {
    let columns: [fn(&Score) -> String; 6] = [
        |score| score.sent.to_string(),
        |score| score.accepted.to_string(),
        |score| score.delivered.to_string(),
        |score| score.duplicated.to_string(),
        |score| score.out_of_order.to_string(),
        |score| match score.recovery {
            Recovery::NoOutage => "n/a".into(),
            Recovery::After(time) => format!("{:.1}", time.as_secs_f64()),
            Recovery::Incomplete => "incomplete".into(),
        },
    ];
    let cell = |column| {
        let mut values: Vec<String> = runs.iter().map(column).collect();
        if values.iter().all(|value| *value == values[0]) {
            values.truncate(1);
        }
        values.join(", ")
    };
    columns.map(cell).join(" | ")
}
