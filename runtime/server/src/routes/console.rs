//! Serves the console's files, which are compiled into the binary.

use actix_web::HttpResponse;
use actix_web::http::header;
use include_dir::{Dir, include_dir};

use super::table::Reply;
use crate::error::ApiError;
use crate::request::Request;

static FILES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/console");

/// The policy allows nothing inline, nothing from another origin, and no way for a script to turn
/// text into markup. Its one trusted type is the URL of the worker that holds the feed.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; \
    connect-src 'self'; frame-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types feed-worker";

/// The blank page in which the console shows a DOM snapshot. Its policy lets the snapshot keep its
/// styles, but not run a script or fetch anything.
const SNAPSHOT_FRAME: &str = "assets/snapshot.html";
const SNAPSHOT_POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; \
    font-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'self'; sandbox allow-same-origin";

pub(super) async fn page(_: Request) -> Reply {
    serve("index.html")
}

/// The page's URLs are relative so that it works under any prefix. They resolve correctly only
/// from `/console` without a final slash.
pub(super) async fn redirect_to_page(_: Request) -> Reply {
    Ok(HttpResponse::PermanentRedirect().insert_header((header::LOCATION, "../console")).finish())
}

pub(super) async fn redirect_from_root(request: Request) -> Reply {
    let (mount, _) = request.split_path();
    let location = format!("{}{mount}/console", request.settings.public_prefix);
    Ok(HttpResponse::Found().insert_header((header::LOCATION, location)).finish())
}

pub(super) async fn file(request: Request) -> Reply {
    let (folder, file) = request.path::<(String, String)>()?;
    serve(&format!("{folder}/{file}"))
}

fn serve(path: &str) -> Reply {
    let unknown = || ApiError::not_found("unknown_route", "the console has no such file");
    let media_type = match path.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => return Err(unknown()),
    };
    let policy = if path == SNAPSHOT_FRAME { SNAPSHOT_POLICY } else { POLICY };
    Ok(HttpResponse::Ok()
        .content_type(media_type)
        .insert_header((header::CONTENT_SECURITY_POLICY, policy))
        .insert_header((header::X_CONTENT_TYPE_OPTIONS, "nosniff"))
        .insert_header((header::REFERRER_POLICY, "no-referrer"))
        .insert_header((header::CROSS_ORIGIN_OPENER_POLICY, "same-origin"))
        .insert_header((header::CACHE_CONTROL, "no-cache"))
        .body(FILES.get_file(path).ok_or_else(unknown)?.contents()))
}
