//! The usage ledger, as JSON or as CSV.

use actix_web::HttpResponse;
use actix_web::http::header;
use runbus_bus::{Caller, Hub, UsageCounts, UsageKey, UsageQuery, UsageRow};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::filter::parse_time;
use super::table::Reply;
use crate::auth::Access;
use crate::error::{ApiError, quoted};
use crate::request::Request;
use crate::tenants::unknown_tenant;

pub(super) const CSV: &str = "text/csv";
/// About what a row weighs as JSON.
const ROW_BYTES: usize = 256;
/// A spreadsheet takes a cell that begins with one of these for a formula.
const FORMULA_STARTS: [char; 7] = ['=', '+', '-', '@', '\t', '\r', '\n'];
/// Where a spreadsheet that expects another separator than the comma begins a new cell.
const CELL_ENDS: [char; 4] = [';', '\t', '\r', '\n'];

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Query {
    /// Any of `user`, `agent`, `model`, `day` and `tenant`, separated by commas. With none, there is
    /// one row. With `tenant`, the operator gets all tenants.
    group_by: Option<String>,
    /// Runs that ended at or after this RFC 3339 time, or this date in UTC.
    since: Option<String>,
    /// Runs that ended before this RFC 3339 time, or this date in UTC.
    until: Option<String>,
    user: Option<String>,
    agent: Option<String>,
    model: Option<String>,
    /// For the operator: this tenant, even if it has been erased.
    tenant: Option<String>,
    /// `tokens` puts the rows with the most tokens first. By default rows are in the order of their keys.
    #[schemars(extend("enum" = ["tokens"]))]
    order_by: Option<String>,
    /// The most rows to give, up to 100,000. By default there are all, and more than that is an error.
    limit: Option<u32>,
    /// How many rows to skip.
    offset: Option<u32>,
    /// `json` or `csv`. By default it is CSV only if the header `Accept` names that.
    #[schemars(extend("enum" = ["json", "csv"]))]
    format: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct UsageReport {
    rows: Vec<UsageSum>,
}

/// A row has only the keys that are grouped by.
#[derive(Serialize, JsonSchema)]
struct UsageSum {
    #[serde(skip_serializing_if = "Option::is_none")]
    tenant: Option<Option<String>>,
    /// A date in UTC.
    #[serde(skip_serializing_if = "Option::is_none")]
    day: Option<Option<String>>,
    /// It is null for runs that had no user, or whose user has been erased.
    #[serde(skip_serializing_if = "Option::is_none")]
    user: Option<Option<String>>,
    /// It is null for published runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    agent: Option<Option<String>>,
    /// It is null where the agent named none.
    #[serde(skip_serializing_if = "Option::is_none")]
    model: Option<Option<String>>,
    #[serde(flatten)]
    counts: UsageCounts,
}

pub(super) async fn get(request: Request) -> Reply {
    let query = request.query::<Query>()?;
    let is_csv = wants_csv(query.format.as_deref(), request.header(header::ACCEPT))?;
    let tenant = query.tenant.clone();
    let query = query.into_usage_query()?;
    let keys = query.group_by.clone();
    let rows = read(&request, tenant, query).await?;
    let write = move |rows| if is_csv { to_csv(&keys, rows) } else { to_json(&keys, rows) };
    let body = request.hub.work_on(rows.len() * ROW_BYTES, move || write(rows)).await?;
    let mut reply = HttpResponse::Ok();
    if is_csv {
        reply.insert_header((header::CONTENT_DISPOSITION, "attachment; filename=\"usage.csv\""));
    }
    Ok(reply
        .content_type(if is_csv { "text/csv; charset=utf-8" } else { "application/json" })
        .body(body))
}

async fn read(
    request: &Request,
    tenant: Option<String>,
    query: UsageQuery,
) -> Result<Vec<UsageRow>, ApiError> {
    let principal = &request.principal;
    Ok(match tenant {
        Some(tenant) if *tenant != *principal.caller.tenant => {
            principal.require(Access::Operator)?;
            let is_unlisted = request.directory().is_ok_and(|all| all.tenant(&tenant).is_none());
            let hub = request.hub.for_caller(Caller::tenant(tenant));
            // A misspelt name must not look like a tenant that owes nothing.
            if is_unlisted && !has_usage(&hub).await? {
                return Err(unknown_tenant());
            }
            hub.usage(query).await?
        }
        None if principal.is_operator() && query.group_by.contains(&UsageKey::Tenant) => {
            request.hub.usage_of_all(query).await?
        }
        _ => request.hub.usage(query).await?,
    })
}

async fn has_usage(hub: &Hub) -> Result<bool, ApiError> {
    Ok(hub.usage(UsageQuery::default()).await?.iter().any(|row| row.counts.runs > 0))
}

impl Query {
    fn into_usage_query(self) -> Result<UsageQuery, ApiError> {
        let mut group_by = Vec::new();
        for word in self
            .group_by
            .iter()
            .flat_map(|list| list.split(','))
            .map(str::trim)
            .filter(|word| !word.is_empty())
        {
            let key = UsageKey::from_word(word).ok_or_else(|| {
                ApiError::invalid(format!(
                    "groupBy has {}; it takes user, agent, model, day and tenant",
                    quoted(word)
                ))
            })?;
            if !group_by.contains(&key) {
                group_by.push(key);
            }
        }
        if self.order_by.as_ref().is_some_and(|order| !order.eq_ignore_ascii_case("tokens")) {
            return Err(ApiError::invalid("orderBy must be tokens, or be left out"));
        }
        Ok(UsageQuery {
            user: self.user,
            agent: self.agent,
            model: self.model,
            since: parse_time("since", self.since)?,
            until: parse_time("until", self.until)?,
            group_by,
            is_by_tokens: self.order_by.is_some(),
            limit: self.limit,
            offset: self.offset.unwrap_or(0),
        })
    }
}

fn wants_csv(format: Option<&str>, accept: Option<&str>) -> Result<bool, ApiError> {
    match format.map(str::to_ascii_lowercase).as_deref() {
        Some("csv") => Ok(true),
        Some("json") => Ok(false),
        Some(_) => Err(ApiError::invalid("format must be json or csv")),
        None => Ok(accept.is_some_and(|accept| accept.to_ascii_lowercase().contains(CSV))),
    }
}

fn value_of(row: &UsageRow, key: UsageKey) -> Option<String> {
    match key {
        UsageKey::Tenant => row.tenant.clone(),
        UsageKey::Day => row.day.map(|day| day.start().strftime("%F").to_string()),
        UsageKey::User => row.user.clone(),
        UsageKey::Agent => row.agent.clone(),
        UsageKey::Model => row.model.clone(),
    }
}

fn to_json(keys: &[UsageKey], rows: Vec<UsageRow>) -> Vec<u8> {
    let sum = |row: UsageRow| {
        let if_grouped = |key| keys.contains(&key).then(|| value_of(&row, key));
        UsageSum {
            tenant: if_grouped(UsageKey::Tenant),
            day: if_grouped(UsageKey::Day),
            user: if_grouped(UsageKey::User),
            agent: if_grouped(UsageKey::Agent),
            model: if_grouped(UsageKey::Model),
            counts: row.counts,
        }
    };
    let report = UsageReport { rows: rows.into_iter().map(sum).collect() };
    serde_json::to_vec(&report).expect("a report has only texts and numbers")
}

fn to_csv(keys: &[UsageKey], rows: Vec<UsageRow>) -> Vec<u8> {
    const IN_MEMORY: &str = "a Vec takes every write, and all rows are equally long";
    let columns = |counts: UsageCounts| match json!(counts) {
        Value::Object(columns) => columns,
        _ => Map::new(),
    };
    let mut csv = csv::Writer::from_writer(Vec::new());
    let titles = keys.iter().map(|key| key.as_str().to_owned());
    let titles = titles.chain(columns(UsageCounts::default()).into_iter().map(|(title, _)| title));
    csv.write_record(titles).expect(IN_MEMORY);
    for row in rows {
        let names = keys.iter().map(|key| as_text(value_of(&row, *key).unwrap_or_default()));
        let counts = columns(row.counts).into_values().map(|count| count.to_string());
        csv.write_record(names.chain(counts)).expect(IN_MEMORY);
    }
    csv.into_inner().expect(IN_MEMORY)
}

/// Users and agents choose names, which must stay text in a spreadsheet. An apostrophe in front
/// keeps them so. A name that begins with one gets another, so that two names never look alike.
fn as_text(name: String) -> String {
    let guarded = |cell: &str| {
        let is_formula = cell.trim_start_matches([' ', '"']).starts_with(FORMULA_STARTS);
        if is_formula || cell.starts_with('\'') { format!("'{cell}") } else { cell.to_owned() }
    };
    name.split_inclusive(CELL_ENDS).map(guarded).collect()
}
