//! A JWT's claims, in the shapes that identity providers give them.

use serde::Deserialize;
use serde_json::Value;

/// Issuers' URLs are long, and often differ only at the end.
const MAX_SHOWN_BYTES: usize = 256;

/// A claim whose shape differs between providers is kept as JSON.
#[derive(Deserialize)]
pub(super) struct Claims {
    sub: Option<Value>,
    pub exp: Option<f64>,
    pub nbf: Option<f64>,
    pub iss: Option<String>,
    aud: Option<Value>,
    client_id: Option<Value>,
    azp: Option<Value>,
    /// Okta's name for the client.
    cid: Option<Value>,
    /// The name for the client in version 1 of Entra's tokens.
    appid: Option<Value>,
    /// The status of a session at Clerk.
    sts: Option<Value>,
    pub tenant: Option<Value>,
    pub scope: Option<Value>,
    pub scp: Option<Value>,
    pub roles: Option<Value>,
    pub permissions: Option<Value>,
    pub agents: Option<Vec<String>>,
}

impl Claims {
    /// A number that is not whole, or has more than 64 bits, may have been rounded to another
    /// user's, and so names nobody.
    pub fn user(&self) -> Result<String, String> {
        match &self.sub {
            Some(Value::String(user)) if !user.is_empty() => Ok(user.clone()),
            Some(Value::Number(user)) if !user.is_f64() => Ok(user.to_string()),
            None | Some(Value::String(_)) => Err("has no sub to name its user".into()),
            Some(_) => Err("has a sub that is neither text nor a whole number of 64 bits".into()),
        }
    }

    /// Whom the JWT is meant for. The list is empty if it does not say.
    pub fn audiences(&self) -> Result<Vec<&str>, String> {
        self.aud.as_ref().map_or(Ok(Vec::new()), |aud| texts("aud", aud))
    }

    /// The application that the JWT was issued to.
    pub fn client(&self) -> Option<&str> {
        [&self.client_id, &self.azp, &self.cid, &self.appid].into_iter().flatten().next()?.as_str()
    }

    /// Clerk issues JWTs to a user who still has a step of signing in to do, such as setting up a
    /// second factor. Its own libraries treat that user as signed out.
    pub fn is_pending(&self) -> bool {
        self.sts.as_ref().is_some_and(|status| status == "pending")
    }
}

/// Reads the claim `name`, which is one text or a list of texts.
pub(super) fn texts<'c>(name: &str, claim: &'c Value) -> Result<Vec<&'c str>, String> {
    let entries = claim.as_array().map_or(std::slice::from_ref(claim), Vec::as_slice);
    let texts: Option<Vec<&str>> = entries.iter().map(Value::as_str).collect();
    texts.ok_or_else(|| format!("has a claim {name} that is neither text nor a list of texts"))
}

/// A claim's text, as an error message repeats it.
pub(super) fn shown(text: &str) -> String {
    format!("{:?}", &text[..text.floor_char_boundary(MAX_SHOWN_BYTES)])
}
