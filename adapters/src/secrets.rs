//! Keeping an agent's secrets out of the log when its own words go there.

/// Anything shorter is too likely to occur by chance, and masking it would give it away.
const MIN_SECRET_BYTES: usize = 6;
/// What is logged of one line or one reply.
const MAX_LOGGED_BYTES: usize = 4096;

#[derive(Clone, Default)]
pub(crate) struct Secrets(Vec<String>);

impl Secrets {
    pub fn add(&mut self, secret: &str) {
        if secret.len() >= MIN_SECRET_BYTES {
            self.0.push(secret.to_owned());
        }
    }

    /// The start of `bytes` as text, with each secret masked.
    pub fn loggable(&self, bytes: &[u8]) -> String {
        let text = String::from_utf8_lossy(bytes).into_owned();
        let mut masked = self.0.iter().fold(text, |text, secret| text.replace(secret, "[secret]"));
        masked.truncate(masked.floor_char_boundary(MAX_LOGGED_BYTES));
        masked
    }
}
