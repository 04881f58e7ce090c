//! The OpenAPI description, made from the tables of routes and the types that handlers read and
//! write. `tests/openapi` checks it against real replies, and generates clients from it.
//!
//! | File | Job |
//! | --- | --- |
//! | `frame.json` | The parts that no route or type gives: tags, credentials and refusals |
//! | `tidy` | Rewriting a schema in the forms that generators of clients understand |
//! | `catalog` | The named schemas of requests and of replies |
//! | `content` | The media types of a body, each with its schema |
//! | `operation` | One route's parameters, body, replies and refusals |

mod catalog;
mod content;
mod operation;
mod tidy;

use std::sync::LazyLock;

use actix_web::HttpResponse;
use actix_web::http::header::ContentType;
use bytes::Bytes;
use catalog::Catalog;
pub(super) use operation::query_names;
use runbus_protocol::types::JsonMap;
use serde_json::Value;

use crate::error::ApiError;
use crate::request::Request;
use crate::routes::table::Payload::Nothing;
use crate::routes::table::{RUN_OR_READ, json, routes};
use crate::routes::{Reply, RouteTable};

pub(super) const ROUTES: RouteTable = RouteTable {
    error_body: ApiError::body,
    routes: routes! {
        GET "/openapi.json" RUN_OR_READ get,
            operations.getOpenapi "Gives this description",
            Nothing => 200 json::<JsonMap>();
    },
};

async fn get(_: Request) -> Reply {
    static DOCUMENT: LazyLock<Bytes> = LazyLock::new(|| document().to_string().into());
    Ok(HttpResponse::Ok().content_type(ContentType::json()).body(DOCUMENT.clone()))
}

fn document() -> Value {
    let mut document: Value =
        serde_json::from_str(include_str!("frame.json")).expect("the frame is JSON");
    document["info"]["version"] = env!("CARGO_PKG_VERSION").into();
    let mut catalog = Catalog::new();
    for route in super::tables().flat_map(|table| table.routes) {
        document["paths"][route.path][route.method.to_lowercase()] =
            operation::describe(route, &mut catalog);
    }
    catalog.add_to(&mut document);
    document
}
