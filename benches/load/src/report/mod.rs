//! What a workload found, and the medians of its rounds. `table`, `plot` and `page` show them.

pub(crate) mod page;
pub(crate) mod plot;
pub(crate) mod table;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

pub(crate) const MIB: f64 = (1 << 20) as f64;

/// What can be measured, in the order of the table's columns.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Figure {
    /// How many users were chatting.
    Users,
    DeliveriesPerSecond,
    RunsPerSecond,
    P50Ms,
    P99Ms,
    P999Ms,
    /// The server's CPU time for each delivery, in microseconds.
    ServerCpuUs,
    /// The server's CPU time for each turn of a conversation, in milliseconds.
    TurnCpuMs,
    /// The load tester's own CPU time for each delivery, in microseconds.
    LoadCpuUs,
    MemoryMib,
    /// How much the server grew for each idle run or viewer.
    KibEach,
    /// What the server wrote toward the disk for each turn of a conversation.
    KibWritten,
    /// The size of the server's files, divided by that of the text which was said.
    DiskPerSaid,
    /// The same without the size that the files of an empty hub have.
    GrowthPerSaid,
    Descriptors,
    Children,
    /// This case's figure divided by that of the row above, from the same round.
    Ratio,
    /// How many times better the hub did than this row's peer.
    Lead,
    /// How many times the hub's CPU time for a delivery this row's peer took.
    CpuLead,
    /// When a sample of a timeline was taken.
    Seconds,
}

/// A figure that does not apply, or that cannot be seen, is absent.
pub(crate) type Figures = BTreeMap<Figure, f64>;

/// One line of the report.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Row {
    /// The workload, and after a slash its case if it has several.
    pub name: String,
    pub(crate) server: String,
    /// What the server promises for an event, in a race.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) guarantee: Option<String>,
    /// What one round checked: events as viewers got them, or entries of lists.
    pub(crate) checked: usize,
    #[serde(flatten)]
    pub(crate) figures: Figures,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) timeline: Vec<Figures>,
    /// What went wrong in any round, without spoiling the figures.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub failures: Vec<String>,
}

impl Row {
    pub(crate) fn new(name: impl Into<String>, checked: usize) -> Self {
        Self { name: name.into(), checked, ..Self::default() }
    }

    pub(crate) fn named(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    pub(crate) fn get(&self, figure: Figure) -> Option<f64> {
        self.figures.get(&figure).copied()
    }

    pub(crate) fn with(mut self, figure: Figure, value: impl Into<Option<f64>>) -> Self {
        let value = value.into().filter(|value| value.is_finite());
        self.figures.extend(value.map(|value| (figure, value)));
        self
    }

    pub(crate) fn with_rate(self, figure: Figure, count: usize, elapsed: Duration) -> Self {
        self.with(figure, count as f64 / elapsed.as_secs_f64())
    }

    pub(crate) fn with_delays(self, delays: &[Duration]) -> Self {
        let millis = || delays.iter().map(|delay| delay.as_secs_f64() * 1e3);
        self.with(Figure::P50Ms, permille(millis(), 500))
            .with(Figure::P99Ms, permille(millis(), 990))
            .with(Figure::P999Ms, permille(millis(), 999))
    }

    /// Sets the ratio of this row's `figure` to that of `base`.
    pub(crate) fn with_ratio_to(self, base: &Self, figure: Figure) -> Self {
        let ratio = self.divided_by(base, figure);
        self.with(Figure::Ratio, ratio)
    }

    /// Sets how far `hub` is ahead of this row's peer in `figure`, and in CPU time.
    pub(crate) fn with_lead_of(self, hub: &Self, figure: Figure) -> Self {
        let lead = match figure {
            Figure::DeliveriesPerSecond | Figure::Users => hub.divided_by(&self, figure),
            _ => self.divided_by(hub, figure),
        };
        let cpu_lead = self.divided_by(hub, Figure::ServerCpuUs);
        self.with(Figure::Lead, lead).with(Figure::CpuLead, cpu_lead)
    }

    fn divided_by(&self, other: &Self, figure: Figure) -> Option<f64> {
        Some(self.get(figure)? / other.get(figure)?)
    }
}

/// Each figure's median over `rounds`, which all have the same rows.
pub(crate) fn medians(rounds: &[Vec<Row>]) -> Vec<Row> {
    let median_row = |(index, first): (usize, &Row)| {
        let rows = || rounds.iter().map(|rows| &rows[index]);
        let failures = rows().flat_map(|row| row.failures.clone()).collect();
        let figures = rows().flat_map(|row| row.figures.keys());
        figures.fold(Row { failures, ..first.clone() }, |row, &figure| {
            row.with(figure, permille(rows().filter_map(|row| row.get(figure)), 500))
        })
    };
    rounds.iter().take(1).flatten().enumerate().map(median_row).collect()
}

/// The percentile by nearest rank, with `rank` in thousandths: 500 gives the median.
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
        let delays: Vec<Duration> = (1..=2000).rev().map(Duration::from_secs).collect();
        let row = Row::new("chat", 2000).with_delays(&delays);
        assert!(row.figures.into_values().eq([1000e3, 1980e3, 1998e3]));
    }

    #[test]
    fn rounds_give_their_median_and_every_failure() {
        let round = |ratio: f64| vec![Row::new("bulk", 8).with(Figure::Ratio, ratio)];
        let mut last = round(1.0);
        let mut median = round(2.0);
        last[0].failures.push("one run failed".into());
        median[0].failures.push("one run failed".into());
        assert_eq!(medians(&[round(8.0), round(2.0), last]), median);
    }

    #[test]
    fn a_lead_is_above_one_only_if_the_hub_did_better() {
        for (figure, lead) in [(Figure::DeliveriesPerSecond, 4.0), (Figure::P99Ms, 0.25)] {
            let [hub, peer] = [8.0, 2.0].map(|value| Row::default().with(figure, value));
            assert_eq!(peer.with_lead_of(&hub, figure).get(Figure::Lead), Some(lead));
        }
    }
}
