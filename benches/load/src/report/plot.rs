//! Plots, each an SVG that stands alone or in a page, and follows the reader's light or dark theme.

use super::table::label;
use super::{Figure, Figures, Row, escape};

const WIDTH: f64 = 820.0;
/// Between these two lie the marks. Names are to their left, and figures to their right.
const LEFT: f64 = 230.0;
const RIGHT: f64 = 670.0;
/// The room for the title above the marks, and for the axis below.
const TOP: f64 = 44.0;
const BOTTOM: f64 = 32.0;
const LINE: f64 = 22.0;
const TIMELINE_HEIGHT: f64 = 140.0;

const STYLE: &str = "\
.plot{font:13px system-ui,sans-serif;fill:#1f2328}.plot .paper{fill:#fff}\
.plot .title{font-weight:600;font-size:14px}.plot .dim{fill:#656d76}.plot .grid{stroke:#d8dee4}\
.plot .ours{color:#0969da}.plot .other{color:#bc4c00}\
@media(prefers-color-scheme:dark){.plot{fill:#e6edf3}.plot .paper{fill:#0d1117}\
.plot .dim{fill:#9198a1}.plot .grid{stroke:#30363d}\
.plot .ours{color:#4493f8}.plot .other{color:#f0883e}}";

const COMPARISONS: [(&str, &str, &[Figure]); 8] = [
    ("lead", "How many times better runbus did than each peer", &[Figure::Lead]),
    ("throughput", "Deliveries a second", &[Figure::DeliveriesPerSecond]),
    ("runs", "Runs a second", &[Figure::RunsPerSecond]),
    ("delay", "Delay in ms: p50, p99 and p99.9", &[Figure::P50Ms, Figure::P99Ms, Figure::P999Ms]),
    ("cpu", "The server's CPU time for each delivery, in µs", &[Figure::ServerCpuUs]),
    ("memory", "The server's memory in MiB", &[Figure::MemoryMib]),
    ("idle", "KiB for each idle run or viewer", &[Figure::KibEach]),
    ("ratio", "Each case against its base", &[Figure::Ratio]),
];

const TIMELINES: [(&str, &str, Figure); 3] = [
    ("soak-memory", "The hub's memory in MiB, under churn", Figure::MemoryMib),
    ("soak-descriptors", "Its open descriptors", Figure::Descriptors),
    ("soak-children", "Its child processes", Figure::Children),
];

/// The name and the SVG of each plot that `rows` have figures for.
pub fn plots(rows: &[Row]) -> Vec<(&'static str, String)> {
    let samples = rows.iter().map(|row| &*row.timeline).find(|samples| !samples.is_empty());
    let comparisons =
        COMPARISONS.map(|(name, title, figures)| Some((name, comparison(title, rows, figures)?)));
    let timelines =
        TIMELINES.map(|(name, title, figure)| Some((name, timeline(title, samples?, figure)?)));
    comparisons.into_iter().chain(timelines).flatten().collect()
}

/// A line for each row, on a logarithmic axis. Ratios are bars from 1, and the rest are dots.
fn comparison(title: &str, rows: &[Row], figures: &[Figure]) -> Option<String> {
    let values = |row: &Row| -> Option<Vec<f64>> {
        figures.iter().map(|&figure| row.get(figure).filter(|value| *value > 0.0)).collect()
    };
    let lines: Vec<_> = rows.iter().filter_map(|row| Some((row, values(row)?))).collect();
    let is_ratio = matches!(figures, [Figure::Ratio | Figure::Lead]);
    let all = || lines.iter().flat_map(|(_, values)| values.iter().copied());
    let least = all().reduce(f64::min)?;
    let most = all().reduce(f64::max)?;
    let ticks = if is_ratio { ticks(least.min(1.0), most.max(1.0)) } else { ticks(least, most) };
    let first = ticks.first()?;
    let last = ticks.last()?;
    let x = |value: f64| LEFT + (RIGHT - LEFT) * (value / first).ln() / (last / first).ln();
    let unit = if is_ratio { "×" } else { "" };
    let written = |value: f64| format!("{}{unit}", short(value));

    let bottom = TOP + LINE * lines.len() as f64;
    let mut marks = String::new();
    for &tick in &ticks {
        marks += &format!(r#"<path class="grid" d="M{:.1} {TOP}V{bottom}"/>"#, x(tick));
        marks += &text(x(tick), bottom + 16.0, "middle", "dim", &written(tick));
    }
    for (number, (row, values)) in lines.iter().enumerate() {
        let y = TOP + LINE * (number as f64 + 0.5);
        let is_ours =
            row.get(Figure::Lead).is_none_or(|lead| figures == [Figure::Lead] && lead >= 1.0);
        let from = if is_ratio { 1.0 } else { values[0] };
        let to = values[values.len() - 1];
        marks += &format!(
            r#"<g class="{}" fill="currentColor"><path stroke="currentColor" stroke-width="{}" d="M{:.1} {y}H{:.1}"/>"#,
            if is_ours { "ours" } else { "other" },
            if is_ratio { 12 } else { 2 },
            x(from),
            x(to),
        );
        for &value in values.iter().filter(|_| !is_ratio) {
            marks += &format!(r#"<circle cx="{:.1}" cy="{y}" r="4"/>"#, x(value));
        }
        let figures: Vec<String> = values.iter().copied().map(written).collect();
        marks += "</g>";
        marks += &text(16.0, y + 4.0, "start", "", &label(row, rows));
        marks += &text(WIDTH - 16.0, y + 4.0, "end", "", &figures.join(" · "));
    }
    Some(svg(title, bottom, &marks))
}

/// One figure over time, from zero.
fn timeline(title: &str, samples: &[Figures], figure: Figure) -> Option<String> {
    let point = |sample: &Figures| Some((*sample.get(&Figure::Seconds)?, *sample.get(&figure)?));
    let points: Vec<(f64, f64)> = samples.iter().filter_map(point).collect();
    let end = points.last()?.0;
    let most = points.iter().map(|(_, value)| *value).fold(1.0, f64::max);
    let top = *ticks(most, most).last()?;
    let bottom = TOP + TIMELINE_HEIGHT;
    let left = 60.0;
    let right = WIDTH - 40.0;
    let x = |seconds: f64| left + (right - left) * seconds / end;
    let y = |value: f64| bottom - TIMELINE_HEIGHT * value / top;

    let mut marks = String::new();
    for part in [0.0, 0.5, 1.0] {
        let seconds = part * end;
        let value = part * top;
        marks += &format!(r#"<path class="grid" d="M{left} {:.1}H{right}"/>"#, y(value));
        marks += &text(left - 8.0, y(value) + 4.0, "end", "dim", &short(value));
        marks += &text(x(seconds), bottom + 18.0, "middle", "dim", &format!("{seconds:.0} s"));
    }
    let points = points.iter().map(|&(at, value)| format!("{:.1},{:.1} ", x(at), y(value)));
    marks += &format!(
        r#"<polyline class="ours" fill="none" stroke="currentColor" stroke-width="2" points="{}"/>"#,
        points.collect::<String>()
    );
    Some(svg(title, bottom, &marks))
}

fn svg(title: &str, bottom: f64, marks: &str) -> String {
    let height = bottom + BOTTOM;
    let heading = text(16.0, 26.0, "start", "title", title);
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" class="plot" role="img" aria-label="{}" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" height="{height}">
<style>{STYLE}</style>
<rect class="paper" width="100%" height="100%"/>{heading}{marks}
</svg>
"#,
        escape(title)
    )
}

fn text(x: f64, y: f64, anchor: &str, class: &str, words: &str) -> String {
    let words = escape(words);
    format!(r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}" class="{class}">{words}</text>"#)
}

/// Round numbers, from below `least` to above `most`.
fn ticks(least: f64, most: f64) -> Vec<f64> {
    let steps: &[f64] = if most / least < 200.0 { &[1.0, 2.0, 5.0] } else { &[1.0] };
    let round: Vec<f64> = (-9..=12)
        .flat_map(|power| steps.iter().map(move |step| step * 10_f64.powi(power)))
        .collect();
    let first = round.partition_point(|tick| *tick < least).saturating_sub(1);
    let last = round.partition_point(|tick| *tick <= most).min(round.len() - 1);
    round[first..=last].to_vec()
}

/// Three digits at most, as in 0.25, 19.2, 340k and 4.3M.
fn short(value: f64) -> String {
    let (value, suffix) = match value {
        999_500.0.. => (value / 1e6, "M"),
        999.5.. => (value / 1e3, "k"),
        _ => (value, ""),
    };
    let rounded: f64 = format!("{value:.2e}").parse().unwrap_or(value);
    format!("{rounded}{suffix}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_are_written_with_three_digits() {
        let written = [0.0, 0.25, 19.24, 999.7, 340_400.0, 4.3e6].map(short);
        assert_eq!(written, ["0", "0.25", "19.2", "1k", "340k", "4.3M"]);
    }

    #[test]
    fn an_axis_reaches_past_its_figures_even_if_there_is_one() {
        assert_eq!(ticks(2.0, 2.0), [1.0, 2.0, 5.0]);
        assert_eq!(ticks(30.0, 7000.0), [10.0, 100.0, 1000.0, 10_000.0]);
    }
}
