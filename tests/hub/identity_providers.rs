//! Each row of the manual's table of identity providers, against JWTs in that provider's shape.
//!
//! The manual's placeholders, such as `CLIENT_ID`, serve as the values.

use std::collections::BTreeMap;

use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use serde_json::{Value, json};
use toml::Table;

use crate::support::events::*;
use crate::support::{HubProcess, Reply, in_seconds};
use crate::users::signing_key;

const MANUAL: &str = include_str!("../../docs/identity-providers.md");
/// An RSA key that was made for these tests, and protects nothing.
const RSA_KEY: &[u8] = include_bytes!("support/provider-key.der");

/// The keys of `jwt` for each provider in the manual's table.
fn rows() -> BTreeMap<&'static str, Table> {
    let row = |line: &'static str| {
        let cells: Vec<&str> = line.split('|').map(str::trim).collect();
        (cells[1], cells[3].replace('`', "").replace("<br>", "\n").parse().unwrap())
    };
    MANUAL.lines().filter(|line| line.contains("| `jwks_url = ")).map(row).collect()
}

/// What a JWT is good for.
enum Outcome {
    Runs,
    OnlyReads,
    NoScope,
    /// The refusal has these words.
    Refused(&'static str),
}
use Outcome::*;

/// A provider's usual JWT, which runs, and variants of it. In those, `null` removes a claim.
struct Shape {
    usual: Value,
    variants: Vec<(Value, Outcome)>,
}

fn auth0() -> Shape {
    let usual = json!({
        "iss": "https://DOMAIN/", "sub": "google-oauth2|1076", "azp": "CLIENT_ID",
        "aud": ["API_ID", "https://DOMAIN/userinfo"], "scope": "openid profile email",
    });
    let variants = vec![
        (json!({"aud": "API_ID", "permissions": []}), Runs),
        (json!({"scope": "openid read:chat"}), OnlyReads),
        (json!({"permissions": ["read:chat"]}), OnlyReads),
        (json!({"aud": ["OTHER", "https://DOMAIN/userinfo"]}), Refused("wrong aud")),
        (json!({"aud": "CLIENT_ID", "scope": null}), Refused("wrong aud")),
    ];
    Shape { usual, variants }
}

fn clerk() -> Shape {
    let usual = json!({
        "iss": "https://DOMAIN", "sub": "user_2f9", "azp": "https://APP_HOST", "sid": "sess_2g1",
        "v": 2, "fva": [7, -1], "sts": "active", "o": {"id": "org_1", "rol": "admin", "per": "read"},
    });
    let variants = vec![
        (json!({"azp": "https://other.APP_HOST"}), Refused("not in jwt.audience")),
        (json!({"azp": null}), Refused("has no aud")),
        (json!({"aud": "convex"}), Refused("wrong aud")),
        (json!({"sts": "pending"}), Refused("not finished signing in")),
    ];
    Shape { usual, variants }
}

fn cognito() -> Shape {
    let usual = json!({
        "iss": "https://cognito-idp.REGION.amazonaws.com/POOL_ID", "sub": "1cfd853e-f2e8",
        "client_id": "CLIENT_ID", "token_use": "access", "cognito:groups": ["admin"],
        "scope": "aws.cognito.signin.user.admin", "username": "ada",
    });
    let id_token = |aud| json!({"aud": aud, "token_use": "id", "client_id": null, "scope": null});
    let variants = vec![
        (id_token("CLIENT_ID"), Runs),
        (json!({"scope": "openid https://chat.example/read"}), OnlyReads),
        (id_token("OTHER"), Refused("wrong aud")),
        (json!({"client_id": "OTHER"}), Refused("not in jwt.audience")),
        (json!({"aud": "https://other.example"}), Refused("wrong aud")),
    ];
    Shape { usual, variants }
}

fn entra(version: Value, client_claim: &str) -> Shape {
    let usual = json!({
        "sub": "HKZpfaHyWade", "oid": "690222be", "tid": "DIRECTORY_ID", "scp": "access_as_user",
        client_claim: "CLIENT_ID",
    });
    let variants = vec![
        (json!({"aud": "API_ID", "scp": "run read"}), Runs),
        (json!({"scp": "Chat.Read"}), OnlyReads),
        (json!({"scp": null, "idtyp": "app", "roles": ["Chat.Read.All"]}), OnlyReads),
        (json!({"scp": null, "idtyp": "app", client_claim: "OTHER"}), Refused("wrong client")),
        (json!({"aud": "https://graph.microsoft.com"}), Refused("wrong aud")),
    ];
    Shape { usual: with(usual, version), variants }
}

fn entra_1() -> Shape {
    let iss = "https://sts.windows.net/DIRECTORY_ID/";
    entra(json!({"ver": "1.0", "iss": iss, "aud": "api://API_ID"}), "appid")
}

fn entra_2() -> Shape {
    let iss = "https://login.microsoftonline.com/DIRECTORY_ID/v2.0";
    entra(json!({"ver": "2.0", "iss": iss, "aud": "API_ID"}), "azp")
}

fn firebase() -> Shape {
    let usual = json!({
        "iss": "https://securetoken.google.com/PROJECT_ID", "aud": "PROJECT_ID", "sub": "Xb7kQ",
        "user_id": "Xb7kQ", "firebase": {"sign_in_provider": "password", "tenant": "shop-1x"},
    });
    Shape { usual, variants: vec![(json!({"aud": "OTHER"}), Refused("wrong aud"))] }
}

fn google() -> Shape {
    let usual = json!({
        "iss": "https://accounts.google.com", "aud": "CLIENT_ID", "azp": "CLIENT_ID",
        "sub": "110169484474386276334", "email_verified": true,
    });
    let variants = vec![
        (json!({"iss": "accounts.google.com", "azp": "ANDROID_CLIENT_ID"}), Runs),
        (json!({"aud": "OTHER"}), Refused("wrong aud")),
    ];
    Shape { usual, variants }
}

fn keycloak() -> Shape {
    let usual = json!({
        "iss": "https://DOMAIN/realms/REALM", "aud": "account", "azp": "CLIENT_ID", "typ": "Bearer",
        "sub": "49e36c8e-1372", "scope": "openid email profile", "nbf": 0,
        "realm_access": {"roles": ["offline_access"]},
    });
    let variants = vec![
        (json!({"aud": null}), Runs),
        (json!({"scope": "openid read"}), OnlyReads),
        (json!({"azp": "OTHER"}), Refused("wrong client")),
        (json!({"aud": "OTHER"}), Refused("wrong aud")),
    ];
    Shape { usual, variants }
}

fn okta() -> Shape {
    let usual = json!({
        "iss": "https://DOMAIN/oauth2/default", "aud": "api://default", "cid": "CLIENT_ID",
        "ver": 1, "sub": "ada@example.com", "uid": "00uixa27", "scp": ["openid", "profile"],
    });
    let variants = vec![
        (json!({"scp": ["openid", "chat:read"]}), OnlyReads),
        (json!({"cid": "OTHER"}), Refused("wrong client")),
        (json!({"aud": "api://other"}), Refused("wrong aud")),
    ];
    Shape { usual, variants }
}

fn supabase() -> Shape {
    let usual = json!({
        "iss": "https://PROJECT_ID.supabase.co/auth/v1", "aud": "authenticated", "aal": "aal1",
        "sub": "8ccaa7af-909f", "role": "authenticated", "session_id": "5f1c",
    });
    let variants = vec![(json!({"aud": "anon", "role": "anon"}), Refused("wrong aud"))];
    Shape { usual, variants }
}

/// A hub with these keys of `jwt`, except that it fetches the public keys from this test.
async fn hub_with(mut settings: Table) -> HubProcess {
    let public = |algorithm| json!(Jwk::from_encoding_key(&key(algorithm), algorithm).unwrap());
    // Entra's keys have no `alg`, and Supabase's have `key_ops`.
    let mut rsa = with(public(Algorithm::RS256), json!({"kid": "RS256", "use": "sig"}));
    rsa.as_object_mut().unwrap().remove("alg");
    let curve = with(public(Algorithm::ES256), json!({"kid": "ES256", "key_ops": ["verify"]}));
    let keys = axum::routing::get(json!({"keys": [rsa, curve]}).to_string());

    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    settings["jwks_url"] = format!("http://{}/", listener.local_addr().unwrap()).into();
    tokio::spawn(axum::serve(listener, axum::Router::new().route("/", keys)).into_future());
    HubProcess::start(&format!("[tenants.acme]\njwt = {}", toml::Value::Table(settings)))
}

fn key(algorithm: Algorithm) -> EncodingKey {
    match algorithm {
        Algorithm::RS256 => EncodingKey::from_rsa_der(RSA_KEY),
        _ => signing_key(1),
    }
}

fn signed(algorithm: Algorithm, claims: Value) -> String {
    let mut claims = with(json!({"iat": in_seconds(0), "exp": in_seconds(3600)}), claims);
    claims.as_object_mut().unwrap().retain(|_, value| !value.is_null());
    let mut header = Header::new(algorithm);
    header.kid = Some(format!("{algorithm:?}"));
    jsonwebtoken::encode(&header, &claims, &key(algorithm)).unwrap()
}

async fn assert_outcome(hub: &HubProcess, algorithm: Algorithm, claims: Value, expected: Outcome) {
    let jwt = signed(algorithm, claims.clone());
    let run = hub.send(&jwt, "POST", "/", input("t", "r", "Hi")).await;
    let Reply { status, json, .. } = hub.send(&jwt, "GET", "/v1/threads/t", Value::Null).await;
    let statuses = match expected {
        Runs => (200, 200),
        OnlyReads => (403, 200),
        NoScope => (403, 403),
        Refused(_) => (401, 401),
    };
    assert_eq!((run.status, status), statuses, "{claims}: {}", run.text);
    match expected {
        Runs | OnlyReads => assert_eq!(json["user"], claims["sub"]),
        NoScope => assert!(run.text.contains("jwt.scopes"), "{}", run.text),
        Refused(cause) => assert!(run.text.contains(cause), "{claims}: {}", run.text),
    }
}

#[tokio::test]
async fn each_row_admits_its_providers_users_with_their_scopes_and_nobody_else() {
    let shapes = BTreeMap::from([
        ("Auth0", auth0()),
        ("Clerk", clerk()),
        ("Cognito", cognito()),
        ("Entra, version 1", entra_1()),
        ("Entra, version 2", entra_2()),
        ("Firebase", firebase()),
        ("Google", google()),
        ("Keycloak", keycloak()),
        ("Okta", okta()),
        ("Supabase", supabase()),
    ]);
    let rows = rows();
    assert_eq!(Vec::from_iter(rows.keys()), Vec::from_iter(shapes.keys()));
    for (settings, Shape { usual, mut variants }) in rows.into_values().zip(shapes.into_values()) {
        let hub = hub_with(settings).await;
        assert_outcome(&hub, Algorithm::RS256, usual.clone(), Runs).await;
        variants.push((json!({"iss": "https://other.example"}), Refused("jwt.issuer")));
        // RSA is slow to sign with in a debug build.
        for (changes, outcome) in variants {
            assert_outcome(&hub, Algorithm::ES256, with(usual.clone(), changes), outcome).await;
        }
    }
}

#[tokio::test]
async fn with_the_manuals_names_for_scopes_an_id_token_does_not_get_around_them() {
    let mut settings = rows()["Cognito"].clone();
    let names = MANUAL.lines().find(|line| line.starts_with("scopes = ")).unwrap();
    settings.extend(names.parse::<Table>().unwrap());
    let hub = hub_with(settings).await;
    for (changes, outcome) in [
        (json!({"scope": "openid chat/write"}), Runs),
        (json!({"scope": "openid chat/view"}), OnlyReads),
        (json!({"scope": "openid orders/read"}), NoScope),
        (json!({"aud": "CLIENT_ID", "token_use": "id", "client_id": null, "scope": null}), NoScope),
    ] {
        assert_outcome(&hub, Algorithm::ES256, with(cognito().usual, changes), outcome).await;
    }
}
