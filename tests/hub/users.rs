//! Browsers' credentials: JWTs and tickets.

use std::sync::{Arc, Mutex};

use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use serde_json::{Value, json};

use crate::support::events::*;
use crate::support::{
    HubProcess, JWT_SECRET, Reply, TOKEN, Upstream, Viewer, eventually, in_seconds, jwt,
};

fn acme(more: &str) -> String {
    format!("[tenants.acme]\ntoken = \"acme\"\njwt = {{ secret = \"{JWT_SECRET}\"{more} }}\n")
}

/// A P-256 key as PKCS#8, whose private scalar is `seed` 32 times over.
pub fn signing_key(seed: u8) -> EncodingKey {
    let algorithm =
        b"\x30\x13\x06\x07\x2a\x86\x48\xce\x3d\x02\x01\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07";
    let der = [
        b"\x30\x41\x02\x01\x00",
        &algorithm[..],
        b"\x04\x27\x30\x25\x02\x01\x01\x04\x20",
        &[seed; 32],
    ]
    .concat();
    EncodingKey::from_ec_der(&der)
}

#[tokio::test]
async fn the_agent_is_told_the_user_and_a_stream_outlasts_its_jwt() {
    let mut upstream = Upstream::start().await;
    let hub = HubProcess::start(
        &(acme("") + &upstream.table("default", "forward_headers = [\"x-runbus-user\"]")),
    );
    let ada = jwt(json!({"sub": "Åda L", "exp": in_seconds(3)}));
    let viewer = Viewer::of(
        hub.request(&ada, "POST", "/", &input("t", "r", "hi")).header("x-runbus-user", "bob"),
    )
    .await;
    let call = upstream.next().await.begin("one ");
    assert_eq!(call.input["runbus"], json!({"tenant": "acme", "user": "Åda L"}));
    assert_eq!(call.headers.get_all("x-runbus-user").iter().collect::<Vec<_>>(), ["%C3%85da%20L"]);

    eventually("the JWT expires", async || {
        hub.send(&ada, "GET", "/v1/runs", Value::Null).await.refusal() == (401, "expired")
    })
    .await;
    call.finish("two");
    assert_eq!(viewer.all().await.text(), "one two");
    assert_eq!(hub.send("acme", "GET", "/v1/threads/t", Value::Null).await.ok()["user"], "Åda L");
}

#[tokio::test]
async fn a_jwt_is_refused_with_its_cause() {
    let other = "[tenants.other]\njwt = { secret = \"another-secret-of-thirty-two-bytes\" }";
    let hub = HubProcess::start(
        &(acme(", issuer = \"https://acme.example\", audience = \"hub\"") + other),
    );
    let valid = json!({"iss": "https://acme.example", "aud": "hub", "tenant": null});
    let refusal = async |jwt: &str| {
        hub.send(jwt, "GET", "/v1/runs", Value::Null).await.json["error"]["message"]
            .as_str()
            .unwrap_or("none")
            .to_owned()
    };
    for (claims, cause) in [
        (json!({}), "none"),
        (json!({"scope": "openid read", "exp": in_seconds(60) as f64 + 0.5}), "none"),
        (json!({"tenant": "other"}), "not signed with its tenant's key"),
        (json!({"tenant": "default"}), "not signed with its tenant's key"),
        (json!({"tenant": "acme", "iss": "https://else.example"}), "wrong iss"),
        (json!({"aud": "else"}), "wrong aud"),
        (json!({"aud": null}), "has no aud"),
        (json!({"aud": []}), "has no aud"),
        (json!({"aud": [], "client_id": "hub"}), "none"),
        (json!({"aud": null, "azp": "else"}), "its client \"else\" is not in jwt.audience"),
        (json!({"aud": "else", "azp": "hub", "client_id": "hub"}), "wrong aud: \"else\""),
        (json!({"aud": 7, "azp": "hub"}), "claim aud that is neither text nor a list"),
        (json!({"iss": "https://else.example"}), "its iss \"https://else.example\" is not"),
        (json!({"tenant": "acme", "iss": null}), "has no iss"),
        (json!({"sub": ""}), "no sub"),
        (json!({"sub": 7.5}), "neither text nor a whole number"),
        (json!({"sub": 1e20}), "neither text nor a whole number"),
        (json!({"scope": {"read": true}}), "claim scope that is neither text nor a list"),
        (json!({"scp": ["read", 1]}), "claim scp that is neither text nor a list"),
        (json!({"exp": null}), "no exp"),
        (json!({"exp": in_seconds(60) * 1000}), "longer than 24 hours"),
        (json!({"nbf": in_seconds(600)}), "not valid yet"),
        (json!({"scope": "admin worker"}), "needs the scope read"),
    ] {
        let said = refusal(&jwt(with(valid.clone(), claims.clone()))).await;
        assert!(said.contains(cause), "{claims}: {said}");
    }
    let signed = jwt(valid);
    // The header is {"alg":"none"}.
    assert!(
        refusal(&format!("eyJhbGciOiJub25lIn0.{}.", signed.split('.').nth(1).unwrap()))
            .await
            .contains("cannot be read")
    );
    assert!(!hub.get("/v1/tenants").await.text.contains(JWT_SECRET));
}

#[tokio::test]
async fn public_keys_are_fetched_once_and_again_when_they_rotate() {
    let published = Arc::new(Mutex::new(1));
    let fetches = Arc::new(Mutex::new(0));
    let seed = published.clone();
    let count = fetches.clone();
    let keys = async move || {
        *count.lock().unwrap() += 1;
        let seed = *seed.lock().unwrap();
        let key = json!(Jwk::from_encoding_key(&signing_key(seed), Algorithm::ES256).unwrap());
        json!({"keys": [{"kty": "future"}, with(key, json!({"kid": seed.to_string()}))]})
            .to_string()
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let hub = HubProcess::start(&format!(
        "[limits]\nmax_failed_logins_per_minute = 9999\n[tenants.acme]\njwt = {{ jwks_url = \"http://{}/\", issuer = \"id\" }}",
        listener.local_addr().unwrap()
    ));
    tokio::spawn(
        axum::serve(listener, axum::Router::new().route("/", axum::routing::get(keys)))
            .into_future(),
    );

    let status = async |id: u8, key: EncodingKey, algorithm| {
        let mut header = Header::new(algorithm);
        header.kid = Some(id.to_string());
        let jwt = jsonwebtoken::encode(
            &header,
            &json!({"iss": "id", "sub": "ada", "exp": in_seconds(600)}),
            &key,
        )
        .unwrap();
        hub.send(&jwt, "GET", "/v1/threads", Value::Null).await.status
    };
    assert_eq!(
        futures::future::join_all((0..5).map(|_| status(1, signing_key(1), Algorithm::ES256)))
            .await,
        [200; 5]
    );
    assert_eq!(status(1, signing_key(2), Algorithm::ES256).await, 401);
    assert_eq!(
        status(1, EncodingKey::from_secret(JWT_SECRET.as_bytes()).unwrap(), Algorithm::HS256).await,
        401
    );
    assert_eq!(*fetches.lock().unwrap(), 1);

    *published.lock().unwrap() = 2;
    eventually("the new key is known", async || {
        status(2, signing_key(2), Algorithm::ES256).await == 200
    })
    .await;
    assert_eq!(*fetches.lock().unwrap(), 2);
    assert_eq!(status(1, signing_key(1), Algorithm::ES256).await, 401);
}

#[tokio::test]
async fn a_ticket_watches_one_thread_as_its_holder_for_as_long_as_its_credential_lasts() {
    let hub = HubProcess::start(&acme(""));
    let ada = jwt(json!({"sub": "ada"}));
    let bob = jwt(json!({"sub": "bob"}));
    for thread in ["a/b", "other"] {
        hub.send(&ada, "POST", "/", input(thread, "r", "hi")).await.ok();
    }
    let ticket = async |credential: &str| {
        hub.send(credential, "POST", "/v1/threads/a%2Fb/ticket", Value::Null).await.ok()["ticket"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    let using = async |ticket: &str, path: &str| {
        Reply::of(hub.bare("GET", &format!("/v1/threads/{path}?ticket={ticket}"))).await.status
    };

    let adas = ticket(&ada).await;
    for (path, status) in [
        ("a%2Fb/events", 200),
        ("a%2Fb/runs/r/events", 200),
        ("other/events", 403),
        ("a%2Fb", 401),
        ("a%2Fb/export", 401),
    ] {
        assert_eq!(using(&adas, path).await, status, "{path}");
    }
    assert_eq!(hub.send(&adas, "GET", "/v1/threads", Value::Null).await.status, 401);
    assert_eq!(using(&ticket(&bob).await, "a%2Fb/events").await, 404);
    for lasting in [TOKEN, "acme", &ada] {
        assert_eq!(using(lasting, "a%2Fb/events").await, 401);
    }

    let brief = ticket(&jwt(json!({"sub": "ada", "exp": in_seconds(2)}))).await;
    eventually("the ticket expires with its JWT", async || {
        using(&brief, "a%2Fb/events").await == 401
    })
    .await;
    let created = hub.post("/v1/tokens", json!({"tenant": "acme"})).await.ok();
    let of_token = ticket(created["token"].as_str().unwrap()).await;
    assert_eq!(using(&of_token, "a%2Fb/events").await, 200);
    hub.send(
        TOKEN,
        "DELETE",
        &format!("/v1/tokens/{}", created["id"].as_str().unwrap()),
        Value::Null,
    )
    .await
    .ok();
    assert_eq!(using(&of_token, "a%2Fb/events").await, 401);
}

#[tokio::test]
async fn a_secret_is_rotated_without_ending_what_the_kept_one_has_opened() {
    const NEXT: &str = "the-next-secret-of-thirty-two-bytes";
    let (hub, mut upstream) = crate::support::relay("").await;
    let set = async |method, secret: Value| {
        hub.send(TOKEN, method, "/v1/tenants/acme", json!({"jwt": {"secret": secret}})).await
    };
    let claims = json!({"tenant": "acme", "sub": "ada", "exp": in_seconds(600)});
    let [old, next] = [JWT_SECRET, NEXT].map(|secret| crate::support::jwt_with(secret, &claims));
    let ticket_of = async |jwt: &str| {
        let ticket = hub.send(jwt, "POST", "/v1/threads/t/ticket", Value::Null).await.ok();
        format!("/v1/threads/t/events?ticket={}", ticket["ticket"].as_str().unwrap())
    };
    let status_at = async |path: &str| Reply::of(hub.bare("GET", path)).await.status;
    set("PUT", json!(JWT_SECRET)).await.ok();
    crate::support::exchange(&hub, &mut upstream, &old, &input("t", "r", "Hi"), vec![]).await;
    let old_ticket = ticket_of(&old).await;

    let shown = set("PATCH", json!([NEXT, JWT_SECRET])).await.ok();
    assert_eq!(shown["jwt"]["secret"], json!(["(hidden)", "(hidden)"]));
    let next_ticket = ticket_of(&next).await;
    assert_eq!([status_at(&old_ticket).await, status_at(&next_ticket).await], [200, 200]);
    for (wrong, cause) in [(json!([]), "from 1 to 8"), (json!([NEXT, "short"]), "32 bytes")] {
        assert!(set("PATCH", wrong).await.text.contains(cause));
    }
    set("PATCH", json!([NEXT])).await.ok();
    assert_eq!([status_at(&old_ticket).await, status_at(&next_ticket).await], [401, 200]);
    assert_eq!(hub.send(&old, "GET", "/v1/runs", Value::Null).await.status, 401);
}
