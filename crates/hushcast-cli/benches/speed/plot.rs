//! Each ratio beside its target, as SVG on a logarithmic scale.

use crate::table::{Figure, Table};

const LEFT: f64 = 430.0;
const DECADE: f64 = 100.0;
const ROW: usize = 22;

pub fn draw(table: &Table) -> String {
    let rows: Vec<_> = table.contests.iter().filter_map(|it| Some((&it.work, it.ratio()?, it.target?))).collect();
    let x = |ratio: f64| (LEFT + DECADE * (ratio.clamp(0.1, 10_000.0).log10() + 1.0)).round();
    let (width, bottom) = (x(10_000.0) + 70.0, 30 + ROW * rows.len());
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {width} {}' font-family='sans-serif' font-size='12'>\n\
         <rect width='100%' height='100%' fill='white'/>\n\
         <text x='{LEFT}' y='18'>Times better than the peer; the black mark is the target, and red misses it</text>\n",
        bottom + 26
    );
    for ratio in [0.1, 1.0, 10.0, 100.0, 1000.0, 10_000.0] {
        let (x, y) = (x(ratio), bottom + 16);
        svg += &format!(
            "<path d='M{x} 28V{bottom}' stroke='#ccc'/><text x='{x}' y='{y}' text-anchor='middle'>{ratio}×</text>\n"
        );
    }
    for (y, (work, ratio, target)) in (30 + ROW / 2..).step_by(ROW).zip(rows) {
        let colour = if ratio < target { "#c0392b" } else { "#168a7c" };
        svg += &format!(
            "<text x='{}' y='{y}' dy='4' text-anchor='end'>{}</text><path d='M{} {y}H{}' stroke='{colour}' stroke-width='12'/>\
             <path d='M{} {}v18' stroke='black' stroke-width='2'/><text x='{}' y='{y}' dy='4'>{}</text>\n",
            LEFT - 10.0,
            work.replace('`', ""),
            x(1.0),
            x(ratio),
            x(target),
            y - 9,
            x(ratio.max(target)) + 6.0,
            Figure(ratio, "×")
        );
    }
    svg + "</svg>\n"
}
