//! What a workload found, the medians of its rounds, and the table that shows them.

use std::time::Duration;

use serde::Serialize;

/// One line of the report. A figure that does not apply is `None`.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    /// The workload, and after a slash its case if it has several.
    pub name: String,
    pub server: String,
    /// What one round checked: events as viewers got them, or entries of lists.
    pub checked: usize,
    pub deliveries_per_second: Option<f64>,
    pub p50_ms: Option<f64>,
    pub p99_ms: Option<f64>,
    pub p999_ms: Option<f64>,
    /// The server's CPU time for each delivery, in microseconds.
    pub server_cpu_us: Option<f64>,
    /// The same for the bench itself.
    pub load_cpu_us: Option<f64>,
    /// The most that the server had resident.
    pub memory_mib: Option<f64>,
    pub kib_per_run: Option<f64>,
    /// This case against the one in the row above, from the same round.
    pub ratio: Option<f64>,
}

impl Row {
    pub fn new(name: impl Into<String>, checked: usize) -> Self {
        Self { name: name.into(), checked, ..Self::default() }
    }

    pub fn with_rate(self, deliveries: usize, elapsed: Duration) -> Self {
        Self { deliveries_per_second: Some(deliveries as f64 / elapsed.as_secs_f64()), ..self }
    }

    pub fn with_delays(self, delays: &[Duration]) -> Self {
        let millis = || delays.iter().map(|delay| delay.as_secs_f64() * 1e3);
        let [p50_ms, p99_ms, p999_ms] = [500, 990, 999].map(|rank| permille(millis(), rank));
        Self { p50_ms, p99_ms, p999_ms, ..self }
    }

    /// Sets the ratio of this row's `figure` to that of `base`.
    pub fn against(self, base: &Self, figure: fn(&Self) -> Option<f64>) -> Self {
        Self { ratio: figure(&self).zip(figure(base)).map(|(this, base)| this / base), ..self }
    }
}

/// Each figure's median over `rounds`, which all have the same rows.
pub fn medians(rounds: &[Vec<Row>]) -> Vec<Row> {
    let median_row = |(index, row): (usize, &Row)| {
        let median = |figure: fn(&Row) -> Option<f64>| {
            permille(rounds.iter().filter_map(|rows| figure(&rows[index])), 500)
        };
        Row {
            deliveries_per_second: median(|row| row.deliveries_per_second),
            p50_ms: median(|row| row.p50_ms),
            p99_ms: median(|row| row.p99_ms),
            p999_ms: median(|row| row.p999_ms),
            server_cpu_us: median(|row| row.server_cpu_us),
            load_cpu_us: median(|row| row.load_cpu_us),
            memory_mib: median(|row| row.memory_mib),
            kib_per_run: median(|row| row.kib_per_run),
            ratio: median(|row| row.ratio),
            ..row.clone()
        }
    };
    rounds.iter().take(1).flatten().enumerate().map(median_row).collect()
}

pub fn table(rows: &[Row]) -> String {
    let heading = [
        "workload",
        "checked",
        "server",
        "deliveries/s",
        "p50 ms",
        "p99 ms",
        "p99.9 ms",
        "server µs",
        "load µs",
        "MiB",
        "KiB/run",
        "ratio",
    ];
    let cell = |figure: Option<f64>, decimals| {
        figure.map_or("-".into(), |figure| format!("{figure:.decimals$}"))
    };
    let cells = |row: &Row| {
        [
            row.name.clone(),
            row.checked.to_string(),
            row.server.clone(),
            cell(row.deliveries_per_second, 0),
            cell(row.p50_ms, 2),
            cell(row.p99_ms, 2),
            cell(row.p999_ms, 2),
            cell(row.server_cpu_us, 3),
            cell(row.load_cpu_us, 3),
            cell(row.memory_mib, 0),
            cell(row.kib_per_run, 1),
            cell(row.ratio, 2),
        ]
    };
    let lines: Vec<[String; 12]> =
        std::iter::once(heading.map(Into::into)).chain(rows.iter().map(cells)).collect();
    let width =
        |column: usize| lines.iter().map(|line| line[column].chars().count()).max().unwrap_or(0);
    let pad = |(column, cell): (usize, &String)| match column {
        0 => format!("{cell:<0$}", width(column)),
        _ => format!("  {cell:>0$}", width(column)),
    };
    lines
        .iter()
        .map(|line| line.iter().enumerate().map(pad).collect())
        .collect::<Vec<String>>()
        .join("\n")
}

/// The least value that `rank` in a thousand do not exceed.
fn permille(values: impl Iterator<Item = f64>, rank: usize) -> Option<f64> {
    let mut values: Vec<f64> = values.collect();
    let rank = (values.len() * rank).div_ceil(1000).checked_sub(1)?;
    Some(*values.select_nth_unstable_by(rank, f64::total_cmp).1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_by_nearest_rank() {
        let delays: Vec<Duration> = (1..=200).rev().map(Duration::from_secs).collect();
        let row = Row::new("chat", 200).with_delays(&delays);
        assert_eq!((row.p50_ms, row.p99_ms), (Some(100e3), Some(198e3)));
    }

    #[test]
    fn rounds_give_their_median_and_no_figure_that_they_lack() {
        let round = |seconds| vec![Row::new("bulk", 8).with_rate(8, Duration::from_secs(seconds))];
        assert_eq!(medians(&[round(8), round(1), round(2)]), round(2));
    }
}
