//! The simulated trade-off as four small charts, against the number of buckets.

use std::num::NonZeroU32;

use hushcast::Tradeoff;

use super::{BUCKETS, ROTATIONS, Row};

const WIDTH: f64 = 340.0;
const HEIGHT: f64 = 160.0;
/// Safe for the common kinds of colour blindness, and dashed besides, since lines often coincide.
const STROKES: [(&str, &str); 4] =
    [("#0072b2", "none"), ("#e69f00", "8 4"), ("#009e73", "2 4"), ("#cc79a7", "10 3 2 3")];

struct Chart {
    title: &'static str,
    value: fn(&Tradeoff) -> f64,
    /// The lowest power of ten on a logarithmic scale; `None` for a scale in per cent.
    lowest: Option<i32>,
}

const CHARTS: [Chart; 4] = [
    Chart { title: "Other conversations on the topic", value: |it| it.crowd, lowest: Some(-2) },
    Chart { title: "A light node's download, MB a day", value: |it| it.download / 1e6, lowest: Some(-1) },
    Chart { title: "Named topics that have a mesh", value: |it| it.mesh, lowest: None },
    Chart { title: "Next topic guessed, beyond chance", value: |it| (it.linked - it.chance).max(0.0), lowest: None },
];

pub(super) fn draw(rows: &[Row], conversations: u32, recommended: NonZeroU32) -> String {
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 840 540' font-family='sans-serif' font-size='12'>\n\
         <rect width='840' height='540' fill='#fff'/>\n\
         <text x='20' y='26' font-size='15'>Buckets (p) and rotation, for {conversations} conversations. The grey line is the recommended p.</text>\n"
    );
    for (at, (rotation, stroke)) in (0..).zip(ROTATIONS.iter().zip(STROKES)) {
        let x = 60 + 130 * at;
        svg += &format!(
            "{}<text x='{}' y='52'>{rotation}</text>\n",
            line(&format!("{x},48 {},48", x + 30), stroke),
            x + 36
        );
    }
    for (at, chart) in (0..).zip(&CHARTS) {
        svg += &format!(
            "<g transform='translate({} {})'>\n{}</g>\n",
            60 + 410 * (at % 2),
            100 + 230 * (at / 2),
            chart.draw(rows, recommended)
        );
    }
    svg + "</svg>\n"
}

fn line(points: &str, (colour, dashes): (&str, &str)) -> String {
    format!(
        "<polyline points='{points}' fill='none' stroke='{colour}' stroke-width='2' stroke-dasharray='{dashes}'/>\n"
    )
}

impl Chart {
    fn draw(&self, rows: &[Row], recommended: NonZeroU32) -> String {
        let greatest = rows.iter().map(|(_, _, it)| (self.value)(it)).fold(0.0, f64::max);
        let (highest, percent_a_tick) = (greatest.max(1.0).log10().ceil() as i32, (greatest * 25.0).ceil().max(1.0));
        let x = |buckets: u32| f64::from(buckets).log2() / 16.0 * WIDTH;
        let y = |value: f64| {
            let share = self.lowest.map_or(value * 25.0 / percent_a_tick, |lowest| {
                (value.log10() - f64::from(lowest)) / f64::from(highest - lowest)
            });
            HEIGHT * (1.0 - share.clamp(0.0, 1.0))
        };
        let ticks: Vec<_> = match self.lowest {
            Some(lowest) => {
                (lowest..=highest).map(|power| 10_f64.powi(power)).map(|value| (value, value.to_string())).collect()
            }
            None => (0..=4)
                .map(|tick| f64::from(tick) * percent_a_tick)
                .map(|percent| (percent / 100.0, format!("{percent}%")))
                .collect(),
        };

        let mut svg = format!("<text y='-14' font-weight='bold'>{}</text>\n", self.title);
        for (value, label) in ticks {
            let y = y(value);
            svg += &format!(
                "<path d='M0 {y:.1}h{WIDTH}' stroke='#e4e4e4'/><text x='-6' y='{:.1}' text-anchor='end'>{label}</text>\n",
                y + 4.0
            );
        }
        for buckets in BUCKETS {
            svg +=
                &format!("<text x='{:.1}' y='{}' text-anchor='middle'>{buckets}</text>\n", x(buckets), HEIGHT + 18.0);
        }
        svg += &format!("<path d='M{:.1} 0v{HEIGHT}' stroke='#888'/>\n", x(recommended.get()));
        for (rotation, stroke) in ROTATIONS.into_iter().zip(STROKES) {
            let points = rows.iter().filter(|(_, of, _)| *of == rotation);
            let points: Vec<_> =
                points.map(|(buckets, _, it)| format!("{:.1},{:.1}", x(buckets.get()), y((self.value)(it)))).collect();
            svg += &line(&points.join(" "), stroke);
        }
        svg
    }
}
