//! The rows as a table, with a column for each figure that any of them has.

use std::collections::BTreeSet;

use super::{Figure, Row};

const GUARANTEE: &str = "guarantee";

/// The headings, and then a line for each row.
pub fn cells(rows: &[Row]) -> Vec<Vec<String>> {
    let figures: BTreeSet<Figure> =
        rows.iter().flat_map(|row| row.figures.keys().copied()).collect();
    let is_race = rows.iter().any(|row| row.guarantee.is_some());
    let line = |front: [String; 2], cell: &dyn Fn(Figure) -> String, guarantee: &str| {
        let figures = figures.iter().copied().map(cell);
        front.into_iter().chain(figures).chain(is_race.then(|| guarantee.into())).collect()
    };
    let headings = ["workload".into(), "checked".into()];
    let headings = line(headings, &|figure| column(figure).0.into(), GUARANTEE);
    let lines = rows.iter().map(|row| {
        let cell = |figure| {
            row.get(figure).map_or("-".into(), |value| format!("{value:.0$}", column(figure).1))
        };
        let guarantee = row.guarantee.as_deref().unwrap_or_default();
        line([label(row, rows), row.checked.to_string()], &cell, guarantee)
    });
    std::iter::once(headings).chain(lines).collect()
}

/// The rows as aligned text.
pub fn table(rows: &[Row]) -> String {
    let lines = cells(rows);
    let width = |column: usize| lines.iter().map(|line| line[column].chars().count()).max();
    let pad = |(column, cell): (usize, &String)| match (column, width(column).unwrap_or(0)) {
        (0, width) => format!("{cell:<width$}"),
        _ if lines[0][column] == GUARANTEE => format!("  {cell}"),
        (_, width) => format!("  {cell:>width$}"),
    };
    lines.iter().flat_map(|line| line.iter().enumerate().map(pad).chain(["\n".into()])).collect()
}

/// The row's name, with its server's if `rows` have more than one.
pub(super) fn label(row: &Row, rows: &[Row]) -> String {
    if rows.iter().all(|other| other.server == row.server) {
        row.name.clone()
    } else {
        format!("{}, {}", row.name, row.server)
    }
}

/// A figure's heading, and its decimals.
fn column(figure: Figure) -> (&'static str, usize) {
    match figure {
        Figure::DeliveriesPerSecond => ("deliveries/s", 0),
        Figure::RunsPerSecond => ("runs/s", 1),
        Figure::P50Ms => ("p50 ms", 2),
        Figure::P99Ms => ("p99 ms", 2),
        Figure::P999Ms => ("p99.9 ms", 2),
        Figure::ServerCpuUs => ("server µs", 3),
        Figure::LoadCpuUs => ("load µs", 3),
        Figure::MemoryMib => ("MiB", 1),
        Figure::KibEach => ("KiB each", 1),
        Figure::Descriptors => ("descriptors", 0),
        Figure::Children => ("children", 0),
        Figure::Ratio => ("ratio", 2),
        Figure::Lead => ("lead", 2),
        Figure::Seconds => ("seconds", 0),
    }
}
