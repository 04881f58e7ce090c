//! The whole report as one HTML file, which runs no script and fetches nothing.

use html_escape::encode_double_quoted_attribute as escape;

use super::{Row, plot, table};

const STYLE: &str = "\
:root{color-scheme:light dark}\
body{font:15px/1.5 system-ui,sans-serif;max-width:1100px;margin:2rem auto;padding:0 1rem;\
color:light-dark(#1f2328,#e6edf3);background:light-dark(#fff,#0d1117)}\
h1{font-size:1.5rem}.wide{overflow-x:auto;margin:1.5rem 0}svg{display:block}\
table{border-collapse:collapse;font-size:13px;font-variant-numeric:tabular-nums}\
th,td{padding:.25rem .6rem;text-align:right;white-space:nowrap;\
border-bottom:1px solid light-dark(#d8dee4,#30363d)}tr>:first-child,.race tr>:last-child{text-align:left}\
.failure{color:light-dark(#cf222e,#ff7b72);font-weight:600}";

const LEGEND: &str = "A delivery is one event at one viewer. The µs are CPU time for each \
    delivery, in the server and in the load. A ratio compares a case with the one in the row \
    above. Axes of the comparisons are logarithmic.";

/// The report as an HTML page. `about` says what was measured, and how.
pub fn page(about: &str, rows: &[Row]) -> String {
    let failures: String = (rows.iter())
        .flat_map(|row| row.failures.iter().map(|failure| format!("{}: {failure}", row.name)))
        .map(|failure| format!("<p class=\"failure\">{}</p>\n", escape(&failure)))
        .collect();
    let line = |(number, cells): (usize, Vec<String>)| {
        let tag = if number == 0 { "th" } else { "td" };
        let cells = cells.iter().map(|cell| format!("<{tag}>{}</{tag}>", escape(cell)));
        format!("<tr>{}</tr>\n", cells.collect::<String>())
    };
    let lines: String = table::cells(rows).into_iter().enumerate().map(line).collect();
    let class = if rows.iter().any(|row| row.guarantee.is_some()) { " class=\"race\"" } else { "" };
    let plot = |(_, svg)| format!("<div class=\"wide\">{svg}</div>\n");
    let about = escape(about);
    let plots = plot::plots(rows).into_iter().map(plot).collect::<String>();
    format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>runbus bench</title>
<style>{STYLE}</style>
<h1>runbus bench</h1>
<p>{about}</p>
{failures}<div class="wide"><table{class}>
{lines}</table></div>
<p>{LEGEND}</p>
{plots}</html>
"#
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::Figure;

    #[test]
    fn text_from_outside_stays_text() {
        let markup = "<b>&\"";
        let row = Row { failures: vec![markup.into()], ..Row::new(markup, 1) };
        let page = page(markup, &[row.with(Figure::Ratio, 2.0)]);
        assert!(!page.contains("<b>"));
        // What it is about, the failure and its row, the table, and the plot.
        assert_eq!(page.matches("&lt;b&gt;&amp;&quot;").count(), 5);
    }
}
