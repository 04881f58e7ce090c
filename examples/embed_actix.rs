//! All of the hub's routes inside your own actix-web app, under your own authentication.
//!
//! ```sh
//! curl -N 127.0.0.1:8080/ai -H 'x-session: demo' -d '{"messages":[{"role":"user","content":"Hi"}]}'
//! ```

use actix_web::{App, HttpRequest, HttpServer, web};
use runbus::server::Api;
use runbus::{Caller, Hub, Sqlite};

/// Stands for your own session lookup. Middleware can also leave its result in the request's extensions.
fn identify(request: &HttpRequest) -> Option<Caller> {
    (request.headers().get("x-session")? == "demo").then(|| Caller::default().with_user("ada"))
}

#[actix_web::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let hub = Hub::builder(Sqlite::temporary()?).agent("default", runbus::demo::echo()).start()?;
    let api = Api::with_host_auth(hub.clone(), identify);

    let app = move || App::new().service(web::scope("/ai").configure(|config| api.mount(config)));
    // Without the first setting, actix notices a viewer who has left only when a write fails.
    HttpServer::new(app).h1_allow_half_closed(false).bind("127.0.0.1:8080")?.run().await?;
    hub.shutdown().await;
    Ok(())
}
