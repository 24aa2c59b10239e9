//! The figures, as three tables in Markdown.

use std::fmt;

use crate::floor::Floor;

#[derive(Clone, Copy)]
pub struct Figure(pub f64, pub &'static str);

/// Three significant digits.
impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(figure, unit) = *self;
        let digits = 2 - figure.max(0.001).log10().floor() as i32;
        let rounded = (figure * 10_f64.powi(digits)).round() / 10_f64.powi(digits);
        let space = if unit.starts_with(['/', '×']) { "" } else { " " };
        write!(f, "{rounded:.*}{space}{unit}", digits.clamp(0, 3) as usize)
    }
}

pub struct Contest {
    pub work: String,
    ours: Figure,
    rival: &'static str,
    theirs: Option<f64>,
    pub target: Option<f64>,
}

impl Contest {
    /// How many times better hushcast is. More is better only in a rate.
    pub fn ratio(&self) -> Option<f64> {
        let Figure(ours, unit) = self.ours;
        self.theirs.map(|theirs| if unit == "/s" { ours / theirs } else { theirs / ours })
    }
}

#[derive(Default)]
pub struct Table {
    pub contests: Vec<Contest>,
    /// Work at its usual size, and at ten times that.
    timings: Vec<(String, Figure, Option<Figure>)>,
    floors: Vec<(String, Figure, Floor)>,
}

impl Table {
    /// `theirs` is `None` if the rival is not installed.
    pub fn contest(
        &mut self,
        work: &str,
        ours: Figure,
        (rival, theirs): (&'static str, Option<f64>),
        target: impl Into<Option<f64>>,
    ) {
        eprintln!(
            "{work}: {ours}, {rival} {}",
            theirs.map_or("not run".into(), |theirs| Figure(theirs, ours.1).to_string())
        );
        self.contests.push(Contest { work: work.into(), ours, rival, theirs, target: target.into() });
    }

    pub fn timing(&mut self, work: &str, usual: Figure, tenfold: impl Into<Option<f64>>) {
        let tenfold = tenfold.into().map(|figure| Figure(figure, usual.1));
        eprintln!("{work}: {usual} {}", tenfold.map(|figure| figure.to_string()).unwrap_or_default());
        self.timings.push((work.into(), usual, tenfold));
    }

    pub fn floor(&mut self, work: &str, ours: Figure, floor: Floor) {
        self.floors.push((work.into(), ours, floor));
    }

    /// Runs `measure` at a size and at ten times that. It gives the name and figure of each thing that it timed.
    pub fn growth(&mut self, size: usize, measure: impl Fn(usize) -> Vec<(String, Figure)>) {
        for ((work, usual), (_, tenfold)) in measure(size).into_iter().zip(measure(10 * size)) {
            self.timing(&work, usual, tenfold.0);
        }
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "| Work | hushcast | Beside | Times better | Target |\n|---|---|---|---|---|")?;
        for contest @ Contest { work, ours, rival, theirs, target } in &self.contests {
            let theirs = theirs.map_or("not run".into(), |theirs| Figure(theirs, ours.1).to_string());
            let ratio = contest.ratio().map(|ratio| Figure(ratio, "×").to_string()).unwrap_or_default();
            let missed = if contest.ratio().is_some_and(|ratio| Some(ratio) < *target) { ", **missed**" } else { "" };
            let target = target.map(|target| format!("{target}×{missed}")).unwrap_or_default();
            writeln!(f, "| {work} | {ours} | {rival}: {theirs} | {ratio} | {target} |")?;
        }
        writeln!(
            f,
            "\n| Work | Ciphers and signatures | Hashes | Sockets | Disk | Floor | hushcast | Times the floor |"
        )?;
        writeln!(f, "|---|---|---|---|---|---|---|---|")?;
        for (work, ours, Floor { ciphers, hashes, sockets, disk }) in &self.floors {
            let floor = ciphers + hashes + sockets + disk;
            let cell = |part: f64| if part > 0.0 { Figure(part, ours.1).to_string() } else { String::new() };
            let parts = [*ciphers, *hashes, *sockets, *disk, floor].map(cell).join(" | ");
            writeln!(f, "| {work} | {parts} | {ours} | {} |", Figure(ours.0 / floor, "×"))?;
        }
        writeln!(f, "\n| Work | Figure | At ten times the size |\n|---|---|---|")?;
        self.timings.iter().try_for_each(|(work, usual, tenfold)| {
            writeln!(f, "| {work} | {usual} | {} |", tenfold.map(|figure| figure.to_string()).unwrap_or_default())
        })
    }
}
