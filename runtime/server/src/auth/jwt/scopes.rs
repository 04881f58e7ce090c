//! The scopes that a JWT's claims grant.
//!
//! `scope` and `scp` say what the application may do, and `roles` and `permissions` what its user
//! may. Each of them that says anything about the hub is a limit, and a JWT has only the scopes
//! that are within all of its limits.

use serde_json::Value;

use super::claims::{Claims, texts};
use crate::tenants::{JwtSettings, Scope, ScopeNames};

const DEFAULT: &[Scope] = &[Scope::Run, Scope::Read];

/// The words of one claim.
type Words<'c> = Vec<&'c str>;

pub(super) fn granted(claims: &Claims, settings: &JwtSettings) -> Result<Vec<Scope>, String> {
    let of_application = [words("scope", &claims.scope)?, words("scp", &claims.scp)?];
    // These two are common names, so one of another shape is somebody's own claim.
    let of_user = [words("roles", &claims.roles), words("permissions", &claims.permissions)]
        .map(Result::unwrap_or_default);
    if let Some(names) = &settings.scopes {
        let limits = of_application.iter().chain(&of_user).map(|words| configured(words, names));
        return Ok(within_all(limits).unwrap_or_default());
    }

    let asked = within_all(of_application.iter().map(exact));
    let asked = Scope::intersection(Scope::UNPRIVILEGED, asked.as_deref().unwrap_or(DEFAULT));
    let inexact = of_application.iter().filter(|words| exact(words).is_empty());
    // A backend that shares a secret writes `scope` for the hub, and its roles for itself.
    let of_user = of_user.iter().filter(|_| settings.jwks_url.is_some());
    Ok(match within_all(inexact.chain(of_user).map(implied)) {
        Some(limit) => Scope::intersection(&asked, &limit),
        None => asked,
    })
}

fn words<'c>(name: &str, claim: &'c Option<Value>) -> Result<Words<'c>, String> {
    match claim {
        None => Ok(Vec::new()),
        Some(Value::String(text)) => Ok(text.split_whitespace().collect()),
        Some(list) => texts(name, list),
    }
}

/// The scopes that are in every limit that is not empty, or `None` if all are empty.
fn within_all(limits: impl Iterator<Item = Vec<Scope>>) -> Option<Vec<Scope>> {
    limits.filter(|limit| !limit.is_empty()).reduce(|all, limit| Scope::intersection(&all, &limit))
}

/// The scopes that the tenant's settings give to `words`.
fn configured(words: &Words<'_>, names: &ScopeNames) -> Vec<Scope> {
    [(Scope::Run, &names.run), (Scope::Read, &names.read), (Scope::Publish, &names.publish)]
        .into_iter()
        .filter(|(_, names)| names.iter().flatten().any(|name| words.contains(&name.as_str())))
        .map(|(scope, _)| scope)
        .collect()
}

/// The scopes that `words` call by the hub's own names.
fn exact(words: &Words<'_>) -> Vec<Scope> {
    words.iter().copied().filter_map(Scope::named).collect()
}

/// The scopes in names such as `chat/read`, `Chat.Read` and `read:chat`. Such a name may be about
/// another service, so it can narrow a JWT but never adds to it.
fn implied(words: &Words<'_>) -> Vec<Scope> {
    words
        .iter()
        // What comes before a slash names a service, and may be a URL such as `https://a.run.app`.
        .filter_map(|word| word.rsplit('/').next())
        .flat_map(|name| name.split(|letter: char| !letter.is_alphanumeric()))
        .map(|part| if part.eq_ignore_ascii_case("readonly") { "read" } else { part })
        .filter_map(Scope::named)
        .filter(|scope| Scope::UNPRIVILEGED.contains(scope))
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[track_caller]
    fn assert_grants(settings: Value, cases: &[(Value, &str)]) {
        let settings = from_value(settings).unwrap();
        for (claims, expected) in cases {
            let scopes = granted(&from_value(claims.clone()).unwrap(), &settings).unwrap();
            assert_eq!(Scope::join(&scopes, " "), *expected, "{claims}");
        }
    }

    fn provider() -> Value {
        json!({"jwksUrl": "https://id.example/keys"})
    }

    #[test]
    fn words_that_say_nothing_about_the_hub_leave_the_default() {
        let claims = [
            json!({}),
            json!({"scope": ["openid", "profile"]}),
            json!({"scope": "aws.cognito.signin.user.admin"}),
            json!({"scp": "access_as_user", "roles": ["admin", "threads"]}),
            json!({"roles": {"read": true}, "permissions": []}),
        ];
        assert_grants(provider(), &claims.map(|claims| (claims, "run read")));
    }

    #[test]
    fn the_hubs_own_names_are_granted_from_scope_and_scp() {
        let cases = [
            (json!({"scope": "openid\tREAD"}), "read"),
            (json!({"scope": ["publish", "run"]}), "run publish"),
            (json!({"scp": ["openid", "read"]}), "read"),
            (json!({"scope": "openid", "scp": "publish"}), "publish"),
            (json!({"scope": "run read", "scp": "read publish"}), "read"),
            (json!({"scope": "run read orders/read"}), "run read"),
            (json!({"scope": "admin worker"}), ""),
        ];
        assert_grants(provider(), &cases);
    }

    #[test]
    fn other_names_and_roles_narrow_and_never_widen() {
        let cases = [
            (json!({"scope": "openid https://chat.run.app/read"}), "read"),
            (json!({"scope": "chat/run chat/read chat/publish"}), "run read"),
            (json!({"scope": "blog/publish"}), ""),
            (json!({"scope": "read orders/run"}), "read"),
            (json!({"scope": "chat.readonly"}), "read"),
            (json!({"scp": "Chat.Read.All"}), "read"),
            (json!({"scope": "openid", "permissions": ["read:chat"]}), "read"),
            (json!({"scp": "run read", "roles": ["Read"]}), "read"),
            (json!({"scp": "read", "roles": ["run", "read"]}), "read"),
            (json!({"roles": ["read", "publish"]}), "read"),
        ];
        assert_grants(provider(), &cases);
    }

    #[test]
    fn the_roles_that_a_backend_signs_with_a_secret_are_its_own() {
        let claims = json!({"roles": ["read"], "permissions": ["billing:read"]});
        assert_grants(json!({"secret": "shared"}), &[(claims, "run read")]);
    }

    #[test]
    fn configured_names_are_the_only_ones_that_grant_anything() {
        let names = json!({"run": "Write", "read": ["View", "Write"], "publish": "Record"});
        let cases = [
            (json!({}), ""),
            (json!({"scope": "openid run read other/View"}), ""),
            (json!({"scope": "Write"}), "run read"),
            (json!({"roles": ["Record"]}), "publish"),
            (json!({"scp": "access_as_user", "roles": ["View"]}), "read"),
            (json!({"scp": "View", "roles": ["Write"]}), "read"),
            (json!({"scope": "Write", "permissions": ["View"]}), "read"),
        ];
        assert_grants(json!({"scopes": names}), &cases);
    }
}
