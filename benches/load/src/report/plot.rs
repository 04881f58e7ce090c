//! Plots, each an SVG that stands alone or in a page, and follows the reader's light or dark theme.

use html_escape::encode_double_quoted_attribute as escape;
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::table::label;
use super::{Figure, Figures, Row};

const WIDTH: i32 = 820;
/// The room for the title above a chart, and for the axis below it.
const TOP: i32 = 44;
const BOTTOM: i32 = 32;
const LINE_HEIGHT: i32 = 22;
const TIMELINE_HEIGHT: i32 = 140;

const INK: RGBColor = RGBColor(0x1f, 0x23, 0x28);
const DIM: RGBColor = RGBColor(0x65, 0x6d, 0x76);
const GRID: RGBColor = RGBColor(0xd8, 0xde, 0xe4);
const OURS: RGBColor = RGBColor(0x09, 0x69, 0xda);
const OTHER: RGBColor = RGBColor(0xbc, 0x4c, 0x00);

/// plotters writes fixed colours, so the dark theme inverts their lightness and keeps their hues.
const STYLE: &str = "\
.plot text{font:13px system-ui,sans-serif}.plot text:first-of-type{font-weight:600;font-size:14px}\
@media(prefers-color-scheme:dark){.plot>*{filter:invert(.94) hue-rotate(180deg)}}";

type Canvas<'c> = DrawingArea<SVGBackend<'c>, Shift>;
type Drawn = Result<(), DrawingAreaErrorKind<std::io::Error>>;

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
    let axis = (*ticks.first()?..*ticks.last()?).log_scale().with_key_points(ticks.clone());
    let unit = if is_ratio { "×" } else { "" };
    let written = |value: &f64| format!("{}{unit}", short(*value));

    Some(svg(title, LINE_HEIGHT * lines.len() as i32, |canvas| {
        // The margins hold each line's name on the left, and its figures on the right.
        let mut chart = chart_on(canvas)
            .margin_left(230)
            .margin_right(150)
            .build_cartesian_2d(axis, 0.0..lines.len() as f64)?;
        chart
            .configure_mesh()
            .axis_style(GRID)
            .disable_y_mesh()
            .bold_line_style(GRID)
            .label_style(font(&DIM))
            .x_label_formatter(&written)
            .draw()?;
        for (number, (row, values)) in lines.iter().rev().enumerate() {
            let y = number as f64 + 0.5;
            let is_ours =
                row.get(Figure::Lead).is_none_or(|lead| figures == [Figure::Lead] && lead >= 1.0);
            let colour = if is_ours { OURS } else { OTHER };
            let points = values.iter().map(|&value| (value, y));
            if is_ratio {
                chart.draw_series(LineSeries::new(
                    points.chain([(1.0, y)]),
                    colour.stroke_width(12),
                ))?;
            } else {
                chart.draw_series(
                    LineSeries::new(points, colour.filled().stroke_width(2)).point_size(4),
                )?;
            }
            let (_, y) = chart.backend_coord(&(values[0], y));
            let figures: Vec<String> = values.iter().map(written).collect();
            canvas.draw_text(&label(row, rows), &aligned(HPos::Left), (16, y))?;
            canvas.draw_text(&figures.join(" · "), &aligned(HPos::Right), (WIDTH - 16, y))?;
        }
        Ok(())
    }))
}

/// One figure over time, on an axis from zero.
fn timeline(title: &str, samples: &[Figures], figure: Figure) -> Option<String> {
    let point = |sample: &Figures| Some((*sample.get(&Figure::Seconds)?, *sample.get(&figure)?));
    let points: Vec<(f64, f64)> = samples.iter().filter_map(point).collect();
    let end = points.last()?.0;
    let most = points.iter().map(|(_, value)| *value).fold(1.0, f64::max);
    let top = *ticks(most, most).last()?;
    Some(svg(title, TIMELINE_HEIGHT, |canvas| {
        let mut chart = chart_on(canvas)
            .y_label_area_size(60)
            .margin_right(40)
            .build_cartesian_2d(0.0..end, 0.0..top)?;
        chart
            .configure_mesh()
            .axis_style(GRID)
            .disable_x_mesh()
            .max_light_lines(0)
            .y_labels(3)
            .bold_line_style(GRID)
            .label_style(font(&DIM))
            .x_label_formatter(&|seconds| format!("{} s", short(*seconds)))
            .y_label_formatter(&|value| short(*value))
            .draw()?;
        chart.draw_series(LineSeries::new(points, OURS.stroke_width(2))).map(drop)
    }))
}

/// An SVG with `title`, and below it a chart of this height, which `draw` makes.
fn svg(title: &str, chart_height: i32, draw: impl FnOnce(&Canvas<'_>) -> Drawn) -> String {
    let mut svg = String::new();
    let size = (WIDTH as u32, (TOP + chart_height + BOTTOM) as u32);
    let canvas = SVGBackend::with_string(&mut svg, size).into_drawing_area();
    canvas
        .fill(&WHITE)
        .and_then(|()| canvas.draw_text(title, &aligned(HPos::Left), (16, TOP / 2)))
        .and_then(|()| draw(&canvas))
        .expect("drawing into a string cannot fail");
    drop(canvas);
    // The first `>` ends the `svg` tag, to which plotters can add neither attributes nor a style
    // sheet.
    let name = escape(title);
    svg.replacen(
        '>',
        &format!(r#" class="plot" role="img" aria-label="{name}"><style>{STYLE}</style>"#),
        1,
    )
}

fn chart_on<'a, 'c>(canvas: &'a Canvas<'c>) -> ChartBuilder<'a, 'static, SVGBackend<'c>> {
    let mut chart = ChartBuilder::on(canvas);
    chart.margin_top(TOP).x_label_area_size(BOTTOM);
    chart
}

fn font(colour: &RGBColor) -> TextStyle<'static> {
    ("sans-serif", 16).into_font().color(colour)
}

fn aligned(side: HPos) -> TextStyle<'static> {
    font(&INK).pos(Pos::new(side, VPos::Center))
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
    fn a_comparison_labels_its_axis_and_its_lines() {
        let rows = [Row::new("bulk", 1).with(Figure::Ratio, 3.0)];
        let svg = comparison("Ratios", &rows, &[Figure::Ratio]).unwrap();
        for text in ["0.5×", "2×", "5×", "bulk", "3×"] {
            assert!(svg.lines().any(|line| line == text), "{text} is not in {svg}");
        }
    }

    #[test]
    fn an_axis_reaches_past_its_figures_even_if_there_is_one() {
        assert_eq!(ticks(2.0, 2.0), [1.0, 2.0, 5.0]);
        assert_eq!(ticks(30.0, 7000.0), [10.0, 100.0, 1000.0, 10_000.0]);
    }
}
