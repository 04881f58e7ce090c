//! JWTs that are signed by an identity provider, which signs other people's with the same keys.

use std::sync::{Arc, Mutex};

use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, Header};
use runbus::{Hub, Sqlite};
use serde_json::{Value, json};

use crate::config::complaint;
use crate::sessions::Session;
use crate::support::events::*;
use crate::support::{
    HubProcess, JWT_SECRET, Reply, TOKEN, Viewer, eventually, in_seconds, jwt, users_of,
};
use crate::users::signing_key;

const ACME: &str = "/v1/tenants/acme";

struct Provider {
    url: String,
    /// The seeds of the keys that it publishes, which are also their ids.
    published: Arc<Mutex<Vec<u8>>>,
}

impl Provider {
    async fn start(seeds: &[u8]) -> Self {
        let published = Arc::new(Mutex::new(seeds.to_vec()));
        let seeds = published.clone();
        let public = |&seed: &u8| {
            let key = Jwk::from_encoding_key(&signing_key(seed), Algorithm::ES256).unwrap();
            with(json!(key), json!({"kid": seed.to_string()}))
        };
        let keys = async move || {
            json!({"keys": seeds.lock().unwrap().iter().map(public).collect::<Vec<_>>()})
                .to_string()
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/", listener.local_addr().unwrap());
        let routes = axum::Router::new().route("/", axum::routing::get(keys));
        tokio::spawn(axum::serve(listener, routes).into_future());
        Self { url, published }
    }
}

fn signed(seed: u8, claims: Value) -> String {
    let mut header = Header::new(Algorithm::ES256);
    header.kid = Some(seed.to_string());
    let usual = json!({"tenant": "acme", "iss": "ours", "sub": "ada", "exp": in_seconds(600)});
    jsonwebtoken::encode(&header, &with(usual, claims), &signing_key(seed)).unwrap()
}

async fn ask(hub: &HubProcess, jwt: &str) -> Reply {
    hub.send(jwt, "GET", "/v1/threads", Value::Null).await
}

#[tokio::test]
async fn the_file_and_the_api_refuse_a_jwks_url_with_no_issuer() {
    let hub = HubProcess::start("");
    let url = Provider::start(&[]).await.url;
    hub.send(TOKEN, "PUT", ACME, json!({"jwt": {"jwksUrl": url, "issuer": "ours"}})).await.ok();
    for issuer in ["", "issuer = \"\""] {
        let config = format!("[tenants.acme.jwt]\njwks_url = \"{url}\"\n{issuer}");
        assert!(complaint(&config, &[]).contains("tenant acme: a JWKS URL needs an issuer"));
    }
    for issuer in [json!(null), json!(""), json!(" ")] {
        for method in ["PUT", "PATCH"] {
            let settings = json!({"jwt": {"jwksUrl": url, "issuer": issuer}});
            let reply = hub.send(TOKEN, method, ACME, settings).await;
            assert!(reply.status == 400 && reply.text.contains("needs an issuer"), "{reply:?}");
        }
    }
}

#[tokio::test]
async fn a_stored_tenant_with_no_issuer_admits_no_jwt_and_can_be_mended_or_erased() {
    let provider = Provider::start(&[1]).await;
    let mut hub = HubProcess::start("");
    hub.kill();
    let store = Sqlite::open(hub.directory.path().join("runbus-data")).unwrap();
    let earlier = Hub::builder(store).start().unwrap();
    for name in ["acme", "doomed"] {
        let settings = json!({"jwt": {"jwksUrl": provider.url}}).to_string();
        earlier.put_setting("tenant", name, Some(settings)).await.unwrap();
    }
    earlier.shutdown().await;
    drop(earlier);
    hub.boot();

    assert_eq!(hub.log().matches("admits no JWT until PATCH /v1/tenants/acme").count(), 1);
    assert_eq!(ask(&hub, &signed(1, json!({}))).await.status, 401);
    ask(&hub, &hub.token(json!({"tenant": "acme"})).await).await.ok();
    hub.send(TOKEN, "PATCH", "/v1/tenants/doomed", json!({"suspended": true})).await.ok();
    hub.send(TOKEN, "DELETE", "/v1/tenants/doomed", Value::Null).await.ok();
    hub.send(TOKEN, "PATCH", ACME, json!({"jwt": {"issuer": "ours"}})).await.ok();
    ask(&hub, &signed(1, json!({}))).await.ok();
    assert_eq!(ask(&hub, &signed(1, json!({"iss": "theirs"}))).await.status, 401);
}

#[tokio::test]
async fn a_jwt_for_some_audience_gets_in_only_where_that_audience_is_named() {
    let url = Provider::start(&[1]).await.url;
    let hub = HubProcess::start("");
    hub.send(TOKEN, "PUT", ACME, json!({"jwt": {"jwksUrl": url, "issuer": "ours"}})).await.ok();
    ask(&hub, &signed(1, json!({}))).await.ok();
    for aud in [json!("another-app"), json!(["another-app"])] {
        let reply = ask(&hub, &signed(1, json!({"aud": aud}))).await;
        assert!(reply.status == 401 && reply.text.contains("must name the audience"), "{reply:?}");
    }
    hub.send(TOKEN, "PATCH", ACME, json!({"jwt": {"audience": "app"}})).await.ok();
    ask(&hub, &signed(1, json!({"aud": "app"}))).await.ok();
    assert_eq!(ask(&hub, &signed(1, json!({"aud": "another-app"}))).await.status, 401);
}

#[tokio::test]
async fn an_issuers_own_claim_tenant_is_ignored_only_where_the_settings_say_so() {
    let url = Provider::start(&[1]).await.url;
    let hub = HubProcess::start(&users_of("other"));
    hub.send(TOKEN, "PUT", ACME, json!({"jwt": {"jwksUrl": url, "issuer": "ours"}})).await.ok();
    let jwts = [json!("contoso"), json!("other"), json!(7), json!({"id": 7})]
        .map(|tenant| signed(1, json!({"tenant": tenant, "sub": 42})));
    for jwt in &jwts {
        let reply = ask(&hub, jwt).await;
        assert!(reply.status == 401 && reply.text.contains("ignore_tenant_claim"), "{reply:?}");
    }

    hub.send(TOKEN, "PATCH", ACME, json!({"jwt": {"ignoreTenantClaim": true}})).await.ok();
    for (number, jwt) in jwts.iter().enumerate() {
        hub.send(jwt, "POST", "/", input(&number.to_string(), "r", "Hi")).await.ok();
    }
    let threads = ask(&hub, &hub.token(json!({"tenant": "acme"})).await).await.ok();
    assert_eq!(column(&threads["threads"], "user"), json!(["42", "42", "42", "42"]));
    ask(&hub, &jwt(json!({"tenant": "other"}))).await.ok();
}

#[tokio::test]
async fn a_providers_own_tenant_claim_needs_no_setting_on_a_hub_with_one_tenant() {
    let Provider { url, .. } = &Provider::start(&[1]).await;
    let hub = HubProcess::start(&format!(
        "[tenants.default.jwt]\njwks_url = \"{url}\"\nissuer = \"ours\""
    ));
    let jwt = signed(1, json!({"tenant": "contoso"}));
    ask(&hub, &jwt).await.ok();
    hub.send(TOKEN, "PUT", ACME, json!({})).await.ok();
    assert_eq!(ask(&hub, &jwt).await.status, 401);
}

#[tokio::test]
async fn settings_that_no_jwt_could_meet_are_refused_and_lists_outlast_a_restart() {
    let mut hub = HubProcess::start("");
    for (settings, cause) in [
        (json!({"audience": []}), "jwt.audience is empty"),
        (json!({"client": ["web", " "]}), "jwt.client is empty"),
        (json!({"scopes": {}}), "jwt.scopes needs a name"),
        (json!({"scopes": {"admin": "Boss"}}), "unknown field `admin`"),
        (json!({"ignoreTenantClaim": true}), "needs an issuer"),
    ] {
        let settings = json!({"jwt": with(json!({"secret": JWT_SECRET}), settings)});
        let reply = hub.send(TOKEN, "PUT", ACME, settings).await;
        assert!(reply.status == 400 && reply.text.contains(cause), "{reply:?}");
    }

    let given = json!({"audience": "api", "client": ["web", "app"]});
    let settings = json!({"jwt": with(json!({"secret": JWT_SECRET}), given.clone())});
    hub.send(TOKEN, "PUT", ACME, settings).await.ok();
    hub.crash_and_restart();
    let stored = hub.get(ACME).await.ok()["jwt"].take();
    assert_eq!(with(stored.clone(), given), stored);
    for (client, status) in [(json!("app"), 200), (json!("else"), 401), (json!(null), 401)] {
        assert_eq!(ask(&hub, &jwt(json!({"aud": "api", "azp": client}))).await.status, status);
    }
}

#[tokio::test]
async fn a_key_that_the_provider_withdraws_ends_its_sessions_and_streams_and_no_others() {
    let provider = Provider::start(&[1, 2]).await;
    let hub = HubProcess::start(&format!(
        "[limits]\nkeep_alive_interval = \"300ms\"\nmax_failed_logins_per_minute = 9999\n\
         [tenants.acme.jwt]\njwks_url = \"{}\"\nissuer = \"ours\"",
        provider.url
    ));
    let events = "/v1/threads/t/runs/r/events";
    let [withdrawn, kept] = [1, 2].map(|seed| signed(seed, json!({"scope": "read publish"})));
    hub.send(&kept, "POST", events, json!([])).await.ok();
    let ending = Session::with(&hub, &withdrawn).await;
    let lasting = Session::with(&hub, &kept).await;
    let cut = Viewer::of(ending.request(&hub, "GET", events)).await;
    let whole = Viewer::of(lasting.request(&hub, "GET", events)).await;

    *provider.published.lock().unwrap() = vec![2, 3];
    let newest = signed(3, json!({}));
    eventually("the keys are fetched again", async || ask(&hub, &newest).await.status == 200).await;
    assert_eq!(ending.get(&hub, "/v1/threads").await.refusal(), (401, "expired"));
    assert!(cut.all().await.is_cut);
    lasting.get(&hub, "/v1/threads").await.ok();
    hub.send(&kept, "POST", events, json!({"hook": "done"})).await.ok();
    assert_eq!(whole.all().await.ending(), "success");
}
