//! The rows as a table, with a column for each figure that any of them has.

use std::collections::BTreeSet;

use comfy_table::{CellAlignment, Table, presets};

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
    let mut table = Table::new();
    table.load_style(presets::NOTHING).add_rows(&lines);
    for (column, heading) in table.column_iter_mut().zip(&lines[0]) {
        let is_first = column.index == 0;
        column.set_padding((if is_first { 0 } else { 2 }, 0));
        if !is_first && heading != GUARANTEE {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt() + "\n"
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
        Figure::Users => ("users", 0),
        Figure::DeliveriesPerSecond => ("deliveries/s", 0),
        Figure::RunsPerSecond => ("runs/s", 1),
        Figure::P50Ms => ("p50 ms", 2),
        Figure::P99Ms => ("p99 ms", 2),
        Figure::P999Ms => ("p99.9 ms", 2),
        Figure::ServerCpuUs => ("server µs", 3),
        Figure::TurnCpuMs => ("CPU ms a turn", 2),
        Figure::LoadCpuUs => ("load µs", 3),
        Figure::MemoryMib => ("MiB", 1),
        Figure::KibEach => ("KiB each", 1),
        Figure::KibWritten => ("KiB written", 1),
        Figure::DiskPerSaid => ("disk/said", 2),
        Figure::GrowthPerSaid => ("growth/said", 2),
        Figure::Descriptors => ("descriptors", 0),
        Figure::Children => ("children", 0),
        Figure::Ratio => ("ratio", 2),
        Figure::Lead => ("lead", 2),
        Figure::CpuLead => ("CPU lead", 2),
        Figure::Seconds => ("seconds", 0),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_guarantees_are_aligned_left_and_figures_right() {
        let raced = Row { guarantee: Some("Synced".into()), ..Row::new("bulk", 8) };
        let rows = [raced.with(Figure::Ratio, 2.0), Row::new("slow/beside", 1200)];
        let expected = [
            "workload     checked  ratio  guarantee\n",
            "bulk               8   2.00  Synced\n",
            "slow/beside     1200      -\n",
        ];
        assert_eq!(table(&rows), expected.concat());
    }
}
