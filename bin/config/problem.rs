//! A mistake in the config file, and where it is.

/// The message never quotes the file's line, since that may hold a secret.
pub struct Problem {
    /// The position in the file, in bytes.
    pub offset: Option<usize>,
    pub message: String,
}

impl Problem {
    pub fn at(offset: usize, message: impl Into<String>) -> Self {
        Self { offset: Some(offset), message: message.into() }
    }
}

impl From<toml::de::Error> for Problem {
    /// Takes the text out of serde's `invalid type: string "TEXT", expected ...`, as it may be a
    /// secret.
    fn from(error: toml::de::Error) -> Self {
        let message = error.message();
        let message = match (message.split_once(": string \""), message.rsplit_once("\", expected"))
        {
            (Some((problem, _)), Some((_, wanted))) => {
                format!("{problem}: this text, expected{wanted}")
            }
            _ => message.to_owned(),
        };
        Self { offset: error.span().map(|span| span.start), message }
    }
}
