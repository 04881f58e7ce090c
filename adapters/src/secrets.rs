//! Keeps an agent's secrets out of the log when the agent's own output goes there.

/// Anything shorter is too likely to occur by chance, and masking it would give it away.
const MIN_SECRET_BYTES: usize = 6;
/// The most that is logged of one line or one reply.
pub(crate) const MAX_LOGGED_BYTES: usize = 4096;

/// Texts that must not be repeated.
#[derive(Clone, Default)]
pub struct Secrets(Vec<String>);

impl Secrets {
    /// Adds `secret`, unless it is too short to be masked.
    pub fn add(&mut self, secret: &str) {
        if secret.len() >= MIN_SECRET_BYTES {
            // The longest are masked first, or a secret that contains another would be masked only
            // in part.
            let at = self.0.partition_point(|held| held.len() > secret.len());
            self.0.insert(at, secret.to_owned());
        }
    }

    /// `text`, with each secret masked.
    pub fn mask(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "[secret]"))
    }

    /// The start of `bytes` as text, with each secret masked.
    pub fn loggable(&self, bytes: &[u8]) -> String {
        let mut masked = self.mask(&String::from_utf8_lossy(bytes));
        masked.truncate(masked.floor_char_boundary(MAX_LOGGED_BYTES));
        masked
    }
}
